"""An invented ward with one treatment, and switches for the habits of real extracts."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.special import expit

from dpcli.runtime.arrays import Rng


@dataclass(frozen=True)
class Ward:
    """Severity is charted before each decision. The sicker get more, by default to no effect."""

    stays: int = 2000
    hours: int = 60
    danger: Callable[[np.ndarray], np.ndarray] = lambda charted: charted[:, 0]
    n_charted: int = 1
    start: float = 0.0  # severity on admission; it drifts to 0
    treated: float = -1.2  # log odds at severity 0, as are the next two
    dying: float = -4.5
    leaving: float = -2.5
    relief: float = 0.0  # what a dose takes off the next severity
    late_harm: float = 0.0  # what each dose adds to the log odds of dying after the stay
    poison: float = 0.0
    hastens_leaving: float = 0.0
    lost_if_treated: float = 0.0
    site_spread: float = 0.0

    def simulate(self, rng: Rng, always: int | None = None) -> pl.DataFrame:
        n = self.stays
        charted = rng.normal(size=(n, self.n_charted))
        charted[:, 0] += self.start
        site = rng.integers(30, size=n)
        habit = self.site_spread * rng.normal(size=30)[site]
        present, doses, died, rows = np.ones(n, bool), np.zeros(n), np.full(n, np.nan), []
        for hour in range(self.hours):
            danger, luck = self.danger(charted), rng.random((5, n))
            treat = (
                luck[0] < expit(self.treated + danger + habit)
                if always is None
                else np.full(n, always)
            )
            columns = {f"x{i}": column.round(3) for i, column in enumerate(charted.T)}
            columns |= {"hospitalid": 100 + site} if self.site_spread else {}
            rows.append(
                pl.DataFrame(
                    {"stay": np.arange(n), "hour": hour, "treat": treat * 1} | columns
                ).filter(present)
            )
            doses += treat
            if always is None:
                present = present & (luck[1] >= self.lost_if_treated * treat)
            dies = present & (
                luck[2] < expit(self.dying + danger + 0.4 * habit + self.poison * treat)
            )
            goes = luck[3] < expit(self.leaving - 0.7 * danger + self.hastens_leaving * treat)
            leaves = present & ~dies & (goes | (hour == self.hours - 1))
            died = np.where(
                dies, 1, np.where(leaves, luck[4] < expit(-3 + self.late_harm * doses), died)
            )
            present = present & ~dies & ~leaves
            charted = 0.8 * charted + 0.6 * rng.normal(size=charted.shape)
            charted[:, 0] -= self.relief * treat
        outcome = pl.DataFrame({"stay": np.arange(n), "died": died}, nan_to_null=True).cast(
            {"died": pl.Int8}
        )
        return pl.concat(rows).join(outcome, "stay").sort("stay", "hour")

    def gain(self, always: int) -> float:
        """Return the change in the mean return, which is -1 for death and 1 for survival."""
        large = replace(self, stays=100_000, lost_if_treated=0)
        usual, changed = (
            large.simulate(np.random.default_rng(0), a).filter(hour=0) for a in (None, always)
        )
        return float(2 * (usual["died"].to_numpy().mean() - changed["died"].to_numpy().mean()))
