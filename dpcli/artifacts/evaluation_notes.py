"""An evaluation in plain words, for the terminal."""

from collections.abc import Iterator, Sequence

from dpcli.artifacts.evaluation import EvaluationSummary
from dpcli.evaluation.endpoints import DEATH, Endpoint
from dpcli.evaluation.findings import Finding
from dpcli.evaluation.names import PRIMARY
from dpcli.evaluation.robustness import STRONGEST
from dpcli.evaluation.wording import gain_text, interval_text

MOST_GROUPS_SHOWN = 12


def describe(rows: Sequence[Finding], summary: EvaluationSummary) -> Iterator[str]:
    assert summary.protocol
    endpoints = {endpoint.name: endpoint for endpoint in summary.protocol.outcomes}
    main = summary.protocol.outcomes[0]
    yield from _setting(summary)
    for candidate in (each for each in summary.candidates if each.milder_than is None):
        own = [row for row in rows if candidate.name in (row.policy, row.milder_than)]
        first = next(row for row in own if row.is_headline and row.outcome == main.name)
        against = f" against {first.versus}" if first.versus not in (None, first.policy) else ""
        yield f"{first.policy}{against}: {first.verdict} ({first.reason})."
        lines = [*_answer(first, main), *_way_forward(first, own, main)]
        if not (candidate.strategy and candidate.strategy.member):
            lines += _checks(own)
        elif first.band_lower is not None and first.band_upper is not None:
            lines.append(f"For all at once: {_range(first.band_lower, first.band_upper, main)}.")
        lines += _further(own, first, endpoints)
        yield from (f"  {line}" for line in lines)
    for row in (row for row in rows if row.choice):
        yield f"{row.policy}: {gain_text(row, main)}; {row.verdict}."
    if not rows:
        yield "No situation has a choice that enough patients were given."
    if markov := next((row for row in rows if row.markov_action is not None), None):
        yield _markov(markov)


def _setting(summary: EvaluationSummary) -> Iterator[str]:
    if summary.n_patients is None:
        return
    sites = f" and {summary.n_sites} sites" * (summary.n_sites > 1)
    yield (
        f"Scored on {summary.n_trajectories:,} trajectories of {summary.n_patients:,} patients, "
        f"over {summary.horizon:,} steps with gamma {summary.gamma:g}, adjusting for "
        f"{len(summary.features)} features{sites}; propensities are {summary.propensities}."
    )
    if summary.n_left_out:
        yield (
            f"Left out {summary.n_left_out:,} trajectories of patients that a policy was "
            "trained on."
        )
    if summary.n_unrecorded:
        yield (
            f"Left out {summary.n_unrecorded:,} trajectories at sites that never record a dose in "
            "question."
        )
    if summary.n_cut_off:
        yield f"{summary.n_cut_off:,} stays have no known outcome; like ones stand in for them."
    if summary.is_survival and summary.n_open_at_horizon:
        yield f"{summary.n_open_at_horizon:,} stays go on past the horizon, under usual care."
    if any(candidate.is_cross_fitted for candidate in summary.candidates):
        yield (
            "A cross-fitted policy advises each patient as learned without their fold, so the "
            "interval is about the average of those policies."
        )
    if summary.n_comparisons > 1:
        yield (
            f"Each interval is 95% on its own. Verdicts allow for {summary.n_comparisons} "
            "comparisons, so the chance of any false one stays at 5%."
        )


def _answer(row: Finding, endpoint: Endpoint) -> Iterator[str]:
    if row.gain is None or row.value is None:
        return
    if row.policy == row.versus:
        yield f"Value {interval_text(row, 'value', '.3f')}."
        return
    reference = row.versus or "usual care"
    yield (
        f"Value {interval_text(row, 'value', '.3f')} against {row.value - row.gain:.3f} under "
        f"{reference}: a gain of {interval_text(row, 'gain', '+.3f')}."
    )
    if row.risk is not None and row.reference_risk is not None:
        survival = f" (survival {1 - row.risk:.1%})" * (endpoint.name == DEATH)
        yield (
            f"Risk of {endpoint.name} {row.risk:.1%}{survival} against {row.reference_risk:.1%}: "
            f"{interval_text(row, 'risk_difference', '+.1f', 100)} points."
        )
    if row.risk_ratio is not None and row.standard_error:
        line = f"Risk ratio {interval_text(row, 'risk_ratio', '.2f')}"
        if row.verdict != "inconclusive" and row.nnt and row.nnt_at_lower and row.nnt_at_upper:
            low, high = sorted(map(abs, (row.nnt_at_lower, row.nnt_at_upper)))
            line += f"; number needed to {'treat' if row.nnt > 0 else 'harm'} {abs(row.nnt):,.0f}"
            line += f" ({low:,.0f} to {high:,.0f})"
        yield line + "."


def _size(gain: float, endpoint: Endpoint) -> str:
    if endpoint.risk_per_value:
        return f"{100 * endpoint.risk_per_value * abs(gain):.1f} points"
    return f"{abs(gain):.3g}"


def _range(lower: float, upper: float, endpoint: Endpoint) -> str:
    if scale := endpoint.risk_per_value:
        return f"{-100 * scale * upper:+.1f} to {-100 * scale * lower:+.1f} points"
    return f"{lower:+.3g} to {upper:+.3g}"


def _way_forward(row: Finding, own: Sequence[Finding], endpoint: Endpoint) -> Iterator[str]:
    low, high = row.gain_lower or 0, row.gain_upper or 0
    if row.verdict == "inconclusive" and row.passes_checks and low < 0 < high:
        yield (
            f"These data rule out a benefit above {_size(high, endpoint)} and a harm above "
            f"{_size(low, endpoint)}."
        )
    if row.patients_needed and row.gain_sought and row.passes_checks:
        yield (
            f"To show a difference of {_size(row.gain_sought, endpoint)} four times in five would "
            f"take about {row.patients_needed:,} patients like these."
        )
    for milder in (each for each in own if each.milder_than):
        yield (
            f"The nearest that can be evaluated is {milder.policy}: "
            f"{gain_text(milder, endpoint)} against usual care; {milder.verdict}."
        )


def _checks(own: Sequence[Finding]) -> Iterator[str]:
    """They are of the policy against usual care, whatever it was then compared with."""
    plain = [
        row
        for row in own
        if row.outcome == own[0].outcome and row.ess is not None and row.versus is None
        if not (row.milder_than or row.group or row.day)
    ]
    others = [row for row in plain if row.estimator != PRIMARY and row.gain is not None]
    if (row := next((row for row in plain if row.estimator == PRIMARY), None)) is None:
        return
    if others and row.share_defers != 1:
        gains = ", ".join(f"{each.estimator} {each.gain:+.3f}" for each in others)
        yield f"Other estimators' gains over usual care: {gains}."
    yield (
        f"Positivity: it agrees with usual care on {row.share_agrees:.1%} of rows, deviates on "
        f"{row.share_deviates:.1%} and defers on {row.share_defers:.1%}; on "
        f"{row.share_unsupported:.1%} its action has no support."
    )
    if row.sensitivity is None:
        return
    yield (
        f"Weights: the data are worth {row.ess:,.0f} patients, the heaviest carries "
        f"{row.max_weight_share:.1%}, and the largest imbalance is {row.max_imbalance:.2f}."
    )
    if not row.passes_checks:
        return
    strength = "more than " * (row.sensitivity >= STRONGEST) + f"{row.sensitivity:.2f}"
    to_undecide = row.sensitivity_verdict
    yield (
        f"Hidden confounding: an unrecorded factor would have to change the odds of treatment "
        f"{strength}-fold to erase the gain over usual care"
        + (f", and {to_undecide:.2f}-fold to undo the verdict." if to_undecide else ".")
    )
    effect = "changes" if row.hangs_on_one_patient else "does not change"
    yield (
        f"Influence: leaving out one patient {effect} the verdict, and moves the gain by at most "
        f"{row.max_patient_shift:.2g}."
    )


def _further(
    own: Sequence[Finding], first: Finding, endpoints: dict[str, Endpoint]
) -> Iterator[str]:
    if first.policy == first.versus:
        return
    for row in own:
        endpoint = endpoints[str(row.outcome)]
        if row.analysis:
            yield f"{row.analysis[0].upper()}{row.analysis[1:]}: {gain_text(row, endpoint)}."
        elif row.primary and row.day is not None:
            yield f"By day {row.day:g}: {gain_text(row, endpoint)}."
        elif row.is_headline and row is not first:
            title = "" if row.risk_difference is not None else f"{row.outcome}: "
            said = row.reason if endpoint.is_negative_control else row.verdict
            yield f"Also {title}{gain_text(row, endpoint)}; {said}."
    for by in dict.fromkeys(row.by for row in own if row.by):
        groups = [row for row in own if row.by == by]
        p_value = groups[0].interaction_p_value
        test = "no test of interaction" if p_value is None else f"interaction p = {p_value:.2g}"
        yield f"By {by}, {len(groups)} groups: {test}."
        for row in groups if len(groups) <= MOST_GROUPS_SHOWN else []:
            yield f"  {row.group}: {gain_text(row, endpoints[str(row.outcome)])}; {row.verdict}."


def _markov(row: Finding) -> str:
    if not row.markov_action_fails:
        return "Markov: no sign that earlier rows predict the action once the state is known."
    return (
        f"Markov: earlier rows still predict the action ({row.markov_action:.1%} less error), "
        "so clinicians use something that the state lacks. The estimates allow for past "
        "treatment; `prepare --history 2` gives the policy and the estimates more of the past."
    )
