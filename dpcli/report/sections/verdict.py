"""What was tested, what the answer was, and how far to trust it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from dpcli.artifacts.evaluation import Candidate, Pooled
from dpcli.evaluation.endpoints import DEATH, Endpoint
from dpcli.evaluation.findings import Answer, Finding, PooledFinding
from dpcli.evaluation.names import ESTIMATORS
from dpcli.evaluation.questions import AGAINST_USUAL_CARE
from dpcli.io.containers import Table
from dpcli.policy.strategy import StrategyRule
from dpcli.report.glossary import Glossary
from dpcli.report.results import Results, Scored
from dpcli.report.sections.checks import check
from dpcli.report.sections.comparisons import (
    LEARNED,
    Comparison,
    Curve,
    Family,
    Incidence,
    Line,
    Risks,
    Rule,
    Subgroups,
    Tests,
)
from dpcli.report.wording import Scale, decimals_for, plain

# The order on the page: the user's own questions, then what was learned, most readable first.
KINDS = ("strategy", "always", "column", "rules", "policy", "plan")


def tests_section(results: Results) -> Tests:
    comparisons = [
        _comparison(results, scored, candidate)
        for scored in results.evaluations
        for candidate in scored.summary.candidates
        if any(_asks(row, candidate) and row.is_headline for row in scored.rows)
    ]
    comparisons.sort(key=lambda each: KINDS.index(each.kind))
    pooled = [f for f in results.files if isinstance(f, Table) and f.header.kind == Pooled.KIND]
    comparisons = [each for table in pooled for each in _pooled(results, table)] + comparisons
    advice = _advice(comparisons)
    # What was learned is advice, which appears once, and only if held-out patients bear it out.
    comparisons = [
        replace(each, rules=[], milder=[]) if each.is_learned and each is not advice else each
        for each in comparisons
    ]
    return Tests(comparisons, _families(results, comparisons), advice, _choices(results))


def _advice(comparisons: Sequence[Comparison]) -> Comparison | None:
    tested = [c for c in comparisons if c.kind in ("rules", "plan") and c.versus == "usual care"]
    doubted = {
        (c.kind, c.digest) for c in tested if c.main.verdict != "better" or not c.main.change
    }
    return next((c for c in tested if (c.kind, c.digest) not in doubted), None)


def _asks(row: Finding, candidate: Candidate) -> bool:
    return row.policy == candidate.name and row.choice is None and row.milder_than is None


def _endpoints(results: Results, scored: Scored) -> list[Endpoint]:
    if scored.summary.protocol:
        return scored.summary.protocol.outcomes
    is_risk = scored.summary.is_survival
    return [Endpoint(results.event, "mortality") if is_risk else Endpoint("reward", "reward")]


def _scale(glossary: Glossary, outcome: Endpoint, rows: Sequence[Answer]) -> Scale:
    name = DEATH if outcome.name == DEATH else glossary.phrase(glossary.feature(outcome.name))
    if outcome.risk_per_value:
        return Scale(f"the risk of {name}", "percentage points", -100 * outcome.risk_per_value)
    sizes = [getattr(row, "value", None) or row.gain or 0 for row in rows if row.is_headline]
    if outcome.kind == "reward":
        return Scale("the total reward", "per stay", decimals=decimals_for(sizes))
    unit = "days" if outcome.kind == "days" else glossary.unit(outcome.name)
    return Scale(name, unit, decimals=decimals_for(sizes))


def _line(
    results: Results, label: str, row: Answer, scale: Scale, *, of: int | None = None
) -> Line:
    """An estimate that failed its checks has no number, like one that broke down."""
    hide = results.suppression
    change, reason = scale.of(row.gain, row.gain_lower, row.gain_upper), row.reason
    if getattr(row, "passes_checks", None) is False or reason.startswith("poor overlap"):
        change = None
    if hide.is_small(row.n_patients or 0):
        change, reason = None, "too few patients were available"
    patients = None if row.n_patients is None else hide.count(row.n_patients, of)
    verdict = row.verdict if change else "inconclusive"
    return Line(label, change, scale, verdict, reason.replace("`", ""), patients)


def _title(glossary: Glossary, candidate: Candidate) -> str:
    if candidate.kind == "always":
        return "always giving " + glossary.action(candidate.name.removeprefix("always "))
    if candidate.kind not in LEARNED:
        return f"“{candidate.name}”"
    is_plain = candidate.name.removesuffix("-rules") in LEARNED
    return LEARNED[candidate.kind] + ("" if is_plain else f" “{candidate.name}”")


def _rules(glossary: Glossary, candidate: Candidate | None) -> list[Rule]:
    rules = candidate.strategy.rules if candidate and candidate.strategy else []
    return [Rule(glossary.conditions(rule.when), _order(glossary, rule)) for rule in rules]


def _order(glossary: Glossary, rule: StrategyRule) -> str:
    if rule.defers:
        return "usual care"
    what = glossary.conditions(rule.give) or " or ".join(map(glossary.action, rule.action))
    order = f"give {what}" if rule.odds is None else f"{plain(rule.odds)} times the odds of {what}"
    grace = f", after at most {rule.grace} {glossary.step}{'s' * (rule.grace > 1)}"
    return order + grace * bool(rule.grace)


def _comparison(results: Results, scored: Scored, candidate: Candidate) -> Comparison:
    glossary, (first, *others) = results.glossary, _endpoints(results, scored)
    own = [row for row in scored.rows if _asks(row, candidate)]
    rows = [row for row in own if row.outcome in (None, first.name)]
    scale = _scale(glossary, first, rows)
    row, title = next(row for row in rows if row.is_headline), _title(glossary, candidate)
    usual = next((each for each in rows if each.analysis == AGAINST_USUAL_CARE), None)
    if usual and row.versus == candidate.name:  # the others' reference has only this answer
        row, usual, others = usual, None, []
    rows = [each for each in rows if each.versus == row.versus and each is not row]
    main = replace(_line(results, title, row, scale), is_main=True)
    protocol, strategy = scored.summary.protocol, candidate.strategy
    member, conditions = (strategy.member, strategy.conditions) if strategy else (None, [])
    diagnosed = next((each for each in (row, *reversed(rows)) if each.ess), None)
    checks = check(results, diagnosed) if diagnosed else None
    named = {each.name: each for each in scored.summary.candidates}
    versus = _title(glossary, named[row.versus]) if row.versus in named else "usual care"
    is_quiet = main.change is None or isinstance(main.patients, str)
    return Comparison(
        title=title,
        kind=candidate.kind,
        versus=versus,
        main=main,
        digest=candidate.digest,
        member=member,
        at_threshold=[c.name for c in conditions if member and c.value == member.value],
        band=None if is_quiet else scale.of(row.gain, row.band_lower, row.band_upper),
        rules=_rules(glossary, candidate),
        risks=_risks(results, row, main),
        is_simulated=row.estimator == "simulator",
        is_cross_fitted=candidate.is_cross_fitted,
        always_defers=bool(
            diagnosed and diagnosed.share_defers == 1 and not (row.gain or row.versus)
        ),
        patients_needed=None if is_quiet else row.patients_needed,
        sought=abs(scale.factor * (row.gain_sought or 0)),
        horizon=protocol.horizon if protocol else None,
        against_usual_care=_line(results, "usual care", usual, scale) if usual else None,
        other_outcomes=[_other(results, outcome, own) for outcome in others],
        subgroups=_subgroups(results, rows, scale, row.n_patients),
        curves=[
            Curve(_scale(glossary, outcome, []).name, versus, days)
            for outcome in ([] if is_quiet or not row.primary else [first, *others])
            if (days := _incidence(results, [r for r in own if r.outcome == outcome.name]))
        ],
        cross_checks=[] if is_quiet else _cross_checks(results, rows, scale),
        milder=[
            (_line(results, each.policy, each, scale), _rules(glossary, named.get(each.policy)))
            for each in scored.rows
            if each.milder_than == candidate.name and each.outcome in (None, first.name)
        ],
        checks=None if isinstance(main.patients, str) else checks,
        balance=[
            replace(each, feature=glossary.feature(each.feature))
            for each in candidate.balance
            if results.may_name(each.feature) and not isinstance(main.patients, str)
        ],
    )


def _risks(results: Results, row: Answer, line: Line) -> Risks | None:
    if line.change is None or not isinstance(row, Finding) or row.value is None:
        return None
    level = -line.scale.factor * (1 - row.value) if line.scale.is_risk else row.value
    reference = level - line.change.value
    if not line.scale.is_risk:
        return Risks(level, reference)
    # A risk times the number of patients is a count of events.
    events = round((row.n_patients or 0) * reference / 100)
    if results.suppression.is_small([events, (row.n_patients or 0) - events]).any():
        return None
    ratio = Scale("", "").of(row.risk_ratio, row.risk_ratio_lower, row.risk_ratio_upper)
    needed = abs(100 / line.change.value) if line.is_clear and line.change.value else None
    return Risks(level, reference, ratio, needed)


def _other(
    results: Results, outcome: Endpoint, own: Sequence[Finding]
) -> tuple[Line, Risks | None]:
    row = next(row for row in own if row.outcome == outcome.name and row.is_headline)
    scale = _scale(results.glossary, outcome, [row])
    label = scale.name + " (a negative control)" * outcome.is_negative_control
    line = _line(results, label, row, scale)
    if outcome.is_negative_control and line.change:
        line = replace(line, verdict=line.reason.removeprefix("a negative control: "))
    return line, _risks(results, row, line)


def _subgroups(
    results: Results, rows: Sequence[Finding], scale: Scale, total: int | None
) -> list[Subgroups]:
    found, hide, glossary = [], results.suppression, results.glossary
    grouped = [row for row in rows if row.primary and row.group is not None and row.day is None]
    for by, each in groupby(grouped, key=lambda row: str(row.by)):
        groups = list(each)
        sizes = [row.n_patients or 0 for row in groups]
        is_counted = hide.shown_parts([*sizes, max((total or 0) - sum(sizes), 0)])
        lines = [
            replace(line, patients=line.patients if counted else None)
            for row, counted in zip(groups, is_counted, strict=False)
            if hide.is_enough(row.n_patients or 0)
            for line in [_line(results, glossary.phrase(str(row.group)), row, scale)]
        ]
        name = "site" if by == "site_id" else glossary.phrase(by)
        found += [Subgroups(name, lines, groups[0].interaction_p_value)] if lines else []
    return found


def _incidence(results: Results, rows: Sequence[Finding]) -> list[Incidence]:
    """Leave out a day whose rise since the last one shown would be a few patients."""
    days: list[Incidence] = []
    final = next((row.reference_risk for row in rows if row.is_headline), None)
    dated = [row for row in rows if row.primary and row.day is not None and row.group is None]
    for row in sorted(dated, key=lambda row: row.day or 0):
        risk = Scale("", "", 100).of(row.risk, row.risk_lower, row.risk_upper)
        if risk is None or row.reference_risk is None or row.passes_checks is False:
            continue
        earlier = days[-1].reference / 100 if days else 0
        rises = row.reference_risk - earlier, (final or 1) - row.reference_risk
        if not results.suppression.is_small(
            [round(r * (row.n_patients or 0)) for r in rises]
        ).any():
            days.append(Incidence(row.day or 0, risk, 100 * row.reference_risk))
    return days


def _cross_checks(results: Results, rows: Sequence[Finding], scale: Scale) -> list[Line]:
    return [
        Line(
            row.analysis or ESTIMATORS.get(row.estimator, row.estimator),
            scale.of(row.gain, row.gain_lower, row.gain_upper),
            scale,
            reason=row.reason.replace("`", ""),
        )
        for row in rows
        if not row.primary and row.group is None and row.day is None
        # The others are estimates from models, but this is the plain mean of a group of patients.
        if row.estimator != "observed" or results.suppression.is_enough(row.ess or 0)
    ]


def _families(results: Results, comparisons: Sequence[Comparison]) -> list[Family]:
    members: dict[tuple[str, str], dict[float, Comparison]] = {}
    for each in comparisons:
        if each.member:
            key = each.member.family, each.member.variable
            members.setdefault(key, {}).setdefault(each.member.value, each)
    families = []
    for (name, variable), found in members.items():
        ordered = [found[value] for value in sorted(found)]
        # The file's own name for the number, such as "limit", says less than the column's.
        columns = [c for c in ordered[0].at_threshold if all(c in e.at_threshold for e in ordered)]
        families.append(Family(name, results.glossary.titled([*columns, variable][0]), ordered))
    return families


def _choices(results: Results) -> dict[int, list[Line]]:
    choices: dict[int, list[Line]] = {}
    for scored in results.evaluations:
        outcome = _endpoints(results, scored)[0]
        rows = [r for r in scored.rows if r.choice and r.outcome in (None, outcome.name)]
        scale = _scale(results.glossary, outcome, rows)
        for row in filter(lambda row: row.is_headline, rows):
            line = _line(results, results.glossary.action(row.choice), row, scale)
            # Among dozens of choices some would exclude zero by chance; the band allows for that.
            band = scale.of(row.gain, row.band_lower, row.band_upper)
            line = replace(line, change=line.change and (band or line.change))
            choices.setdefault(row.cluster or 0, []).append(line)
    return choices


def _pooled(results: Results, table: Table) -> list[Comparison]:
    summary, glossary = Pooled.of(table).summary, results.glossary
    outcome, named = summary.protocol.outcomes[0], {c.name: c for c in summary.candidates}
    rows = [
        row
        for row in PooledFinding.read(table.frame)
        if row.outcome == outcome.name and row.group is None and row.day is None
    ]
    scale, comparisons = _scale(glossary, outcome, rows), []
    for row in filter(lambda row: row.primary, rows):
        candidate = named[row.policy]
        title = f"{_title(glossary, candidate)}, pooled over hospitals"
        own = [each for each in rows if each.policy == row.policy and each.hospital]
        comparisons.append(
            Comparison(
                title=title,
                kind=candidate.kind,
                versus=_title(glossary, named[row.versus]) if row.versus else "usual care",
                main=replace(_line(results, "All together", row, scale), is_main=True),
                digest=candidate.digest,
                rules=_rules(glossary, candidate),
                hospitals=[_line(results, str(each.hospital), each, scale) for each in own],
                heterogeneity=row.i_squared,
                elsewhere=scale.of(row.gain, row.prediction_lower, row.prediction_upper),
            )
        )
    return comparisons
