"""Small continuous worlds that each set one trap for a policy learner. All are invented."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.special import expit

LONGEST_STAY = 40


@dataclass(frozen=True)
class Ward:
    """Severity drifts, the sicker are treated more often, and severity at the end decides death."""

    effect: float = 0.0  # on severity: it falls if `marker` is positive, and otherwise rises
    benefit: float = 0.0  # on severity, for everyone
    chart_noise: float = 0.0  # clinicians and the table see the same noisy severity
    style: float = 0.0  # each stay's clinician leans for or against treating, in log odds
    frailty: float = 0.0  # unrecorded: raises the log odds both of treatment and of death
    protection: float = 0.0  # each dose lowers the log odds of death, and no chart shows it
    cosmetic: float = 0.0  # a dose lowers the next charted severity, and nothing else
    crossed: float = 0.0  # like `protection` if `marker` and `lab_a` agree in sign; else harmful
    dropout: float = 0.0  # the chance that a sick patient's record stops after a dose
    charts_doses: bool = True
    stay: float = 10.0  # mean number of steps

    def log(self, n_stays, rng, advise=None):
        """Return a transition table. `advise(rows)` gives actions, and -1 to defer."""
        ids, severity = np.arange(n_stays), rng.normal(size=n_stays)
        marker, leaning = rng.normal(size=n_stays), rng.choice([-1, 1], n_stays)
        last, total, steps = np.zeros(n_stays), np.zeros(n_stays), []
        shield = np.zeros(n_stays)
        for step in range(LONGEST_STAY):
            noise, chance = rng.normal(size=(5, n_stays)), rng.random((3, n_stays))
            charted = severity + self.chart_noise * noise[0] - self.cosmetic * last
            rows = pl.DataFrame(
                {
                    "trajectory_id": np.arange(n_stays),
                    "step": step,
                    "severity": charted,
                    "marker": marker + 0.1 * noise[1],
                    "lab_a": noise[2],
                    "lab_b": noise[3],
                }
                | ({"last_dose": last, "total_dose": total} if self.charts_doses else {})
            )[ids]
            action = (
                chance[0] < expit(1.5 * charted - 0.5 + (self.style + self.frailty) * leaning)
            ).astype(int)
            if advise is not None:
                advised = advise(rows)
                action[ids] = np.where(advised < 0, action[ids], advised)
            relief = action * (self.benefit + self.effect * np.sign(marker))
            severity = 0.95 * severity + 0.3 * noise[4] - relief
            last, total = action.astype(float), total + action
            ends = (chance[1] * self.stay < 1) | (step == LONGEST_STAY - 1)
            shield += action * (self.protection + self.crossed * np.sign(marker * noise[2]))
            risk = expit(1.5 * severity - 1 + self.frailty * leaning - shield)
            reward = ends * np.where(chance[2] < risk, -1.0, 1.0)
            terminal = ends.copy()
            if self.dropout:
                ends |= (rng.random(n_stays) < self.dropout) & (action == 1) & (charted > 0)
            logged = {"action": action[ids], "reward": reward[ids], "terminal": terminal[ids]}
            steps.append(rows.with_columns(**logged))
            ids = ids[~ends[ids]]
            if not len(ids):
                break
        return pl.concat(steps)

    def gain(self, advise, n_stays=10_000):
        """Return the true gain over usual care, from rollouts that share their random numbers."""
        whole = replace(self, dropout=0.0)
        logs = (whole.log(n_stays, np.random.default_rng(2**20), a) for a in (advise, None))
        advised, usual = (log["reward"].sum() / n_stays for log in logs)
        return advised - usual


WARDS = {
    "useless": Ward(),
    "useless-doses-uncharted": Ward(charts_doses=False),
    "useless-noisy-chart": Ward(chart_noise=0.7),
    "useless-one-step": Ward(stay=1),
    "useless-cosmetic": Ward(cosmetic=0.5, charts_doses=False),
    "useless-hidden-frailty": Ward(frailty=1.0, charts_doses=False),
    "ignored-marker": Ward(effect=0.1),
    "ignored-marker-doses-uncharted": Ward(effect=0.05, charts_doses=False),
    "ignored-marker-noisy-chart": Ward(effect=0.1, chart_noise=0.7),
    "ignored-marker-two-styles": Ward(effect=0.1, style=1.0),
    "silent-protection": Ward(protection=0.15, charts_doses=False),
    "useless-dropout": Ward(dropout=0.3),
    "masked-harm": Ward(benefit=0.05, protection=-0.1, charts_doses=False),
    "crossed-silent": Ward(crossed=0.3, charts_doses=False),
}
