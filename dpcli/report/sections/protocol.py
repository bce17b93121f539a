"""The trial that an evaluation stands in for, beside how it was emulated (TARGET items 6 and 7)."""

from dataclasses import dataclass

from dpcli.evaluation.names import ESTIMATORS
from dpcli.report.results import Results
from dpcli.report.sections.comparisons import Tests
from dpcli.report.sections.study import Criteria
from dpcli.report.wording import listed, plain


@dataclass(frozen=True)
class ProtocolLine:
    component: str
    trial: str
    emulation: str


def protocol_section(results: Results, criteria: Criteria, tests: Tests) -> list[ProtocolLine]:
    asked = (each for each in tests.comparisons if not each.always_defers)
    compared = [each for each in asked if not (each.is_simulated or each.hospitals)]
    if not compared:
        return []
    glossary, summaries = results.glossary, [each.summary for each in results.evaluations]
    step = glossary.step
    strategies = [
        each.title
        + ": " * bool(each.rules)
        + ". ".join(f"if {r.when}, {r.order}" if r.when else r.order for r in each.rules)
        for each in compared
    ]
    outcomes = [
        line.scale.name for c in compared for line in (c.main, *(o for o, _ in c.other_outcomes))
    ]
    sources = [results.codebook.describe(name).source for s in summaries for name in s.features]
    adjusted = [glossary.feature(name) for name in dict.fromkeys(sources) if name != "first_step"]
    adjusted += ["the site"] * any(each.n_sites > 1 for each in summaries)
    horizons = {each.protocol.horizon if each.protocol else each.horizon for each in summaries}
    lengths = [
        f"for {n} {step}s" if n else "to the end of the stay" for n in sorted(horizons, key=str)
    ]
    discounts = {each.gamma for each in summaries if each.gamma and each.gamma < 1}
    methods = {row.estimator for each in results.evaluations for row in each.rows if row.primary}
    decisions = f"every {step}" + (f" with {criteria.decide_when}" * bool(criteria.decide_when))
    return [
        ProtocolLine(
            "Eligibility",
            f"Patients with {criteria.include}"
            if criteria.include
            else "Every patient in the data",
            "The same, judged only by what was known at time zero",
        ),
        ProtocolLine(
            "Strategies",
            f"{' | '.join(strategies)} | usual care. Decided {decisions}",
            "The same. Whatever a strategy leaves open is chosen as clinicians usually chose it",
        ),
        ProtocolLine(
            "Assignment",
            "At random, and not blinded",
            "As recorded, adjusted for " + (listed(adjusted) or "nothing"),
        ),
        ProtocolLine(
            "Time zero",
            f"The first {step} with {criteria.start_when}"
            if criteria.start_when
            else f"The first {step} of the stay",
            "The same",
        ),
        ProtocolLine(
            "Follow-up",
            f"Each strategy is followed {listed(lengths)}",
            "The same. Stays that were cut off are taken to be like similar stays that were not",
        ),
        ProtocolLine(
            "Outcomes",
            listed(list(dict.fromkeys(outcomes))).replace("the", "The", 1),
            "As recorded"
            + "".join(f", discounted by {plain(g)} per {step}" for g in sorted(discounts)),
        ),
        ProtocolLine(
            "Contrast",
            "The effect of following each strategy, against "
            + listed(list(dict.fromkeys(each.versus for each in compared))),
            "Its observational analogue",
        ),
        ProtocolLine(
            "Assumptions",
            "None beyond randomisation, if everyone follows their strategy to the end",
            "All that swayed both treatment and outcome was recorded, and like patients were "
            "sometimes treated as each strategy asks",
        ),
        ProtocolLine(
            "Analysis",
            "The difference between the arms, with a 95% interval",
            listed([ESTIMATORS.get(method, method) for method in sorted(methods)])
            + ", with intervals that count patients and not rows",
        ),
    ]
