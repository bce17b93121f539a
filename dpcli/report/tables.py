"""A paper's tables, which the page shows and `--tables` saves as CSV."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dpcli.report.contents import Contents
from dpcli.report.sections.comparisons import Comparison, Line, Risks
from dpcli.report.sections.study import Frequency, Spread, Study
from dpcli.report.suppression import Count, Part
from dpcli.report.wording import counted, number, percent, plain

HIDDEN = "hidden"


@dataclass(frozen=True)
class PaperTable:
    name: str  # of its file, without the suffix
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    n_text_columns: int = 1  # the others hold numbers


def paper_tables(contents: Contents) -> dict[str, PaperTable]:
    """Return those that the files given can fill, by name."""
    study, compared = contents.study, contents.tests.comparisons
    protocol = [(line.component, line.trial, line.emulation) for line in contents.protocol]
    tables = [
        *(_of_the_cohort(study) if study and study.rows else []),
        _balance(compared),
        _results(compared),
        _sensitivity(compared),
        PaperTable(
            "protocol",
            "The target trial and its emulation",
            ["Component", "Target trial", "Emulation"],
            protocol,
            n_text_columns=3,
        ),
    ]
    return {table.name: table for table in tables if table.rows}


def part_name(part: Part) -> str:
    if not part.pooled:
        return str(part.label)
    return "rarer choices" if part.label is None else f"{part.label}, or a rarer choice"


def _of_the_cohort(study: Study) -> Iterator[PaperTable]:
    flow: list[tuple[str, Count, int | None]] = [
        (line.criterion, line.patients, line.stays) for line in study.flow
    ]
    yield PaperTable(
        "flow",
        "Cohort flow",
        ["Criterion", "Patients left", "Stays left"],
        [
            (criterion, counted(patients), "" if stays is None else counted(stays))
            for criterion, patients, stays in flow
            or [("In the table", study.patients, study.stays)]
        ],
        "Stays are given where they clearly outnumber patients.",
    )
    if baseline := study.baseline:
        yield PaperTable(
            "baseline",
            "Table 1: the patients at their first decision, by what they were then given",
            ["Characteristic", *map(part_name, baseline.columns)],
            [
                ("Patients", *map(counted, baseline.patients)),
                *((name, *map(_cell, cells)) for name, cells in baseline.rows),
            ],
            "Median (quartiles) among those measured, or number (share). A category's smallest "
            "level is not listed.",
        )
    yield PaperTable(
        "missingness",
        "Missing measurements",
        ["Measurement", "Patients never measured", "New value", "Carried forward", "None yet"],
        [
            (row.name, _cell(row.never), *([*map(_share, row.shares)] or [""] * 3))
            for row in study.missing
        ],
        "The last three are shares of the decisions, for what changes during a stay.",
    )


def _share(share: float | None) -> str:
    return HIDDEN if share is None else percent(share)


def _cell(cell: Spread | Frequency | None) -> str:
    if cell is None:
        return HIDDEN
    if isinstance(cell, Frequency):
        return f"{cell.count:,} ({percent(cell.share)})"
    ends = " to ".join(plain(end, 3) for end in cell.quartiles or ())
    return plain(cell.median, 3) + f" ({ends})" * bool(ends)


def _balance(compared: Sequence[Comparison]) -> PaperTable:
    return PaperTable(
        "balance",
        "Balance before and after weighting",
        ["Strategy", "Covariate", "Before", "After"],
        [
            (each.title, row.feature, number(row.before, 2), number(row.after, 2))
            for each in compared
            for row in each.balance
        ],
        "Standardised differences between the decisions that followed a strategy and the others "
        "that it applies to. Within 0.1 of zero is usually taken as balanced.",
        n_text_columns=2,
    )


def _change(line: Line) -> str:
    if line.change is None:
        return f"no estimate: {line.reason}"
    return line.scale.estimate(line.change).removeprefix("+")  # as a formula would begin


def _measure(line: Line) -> str:
    return line.scale.name.removeprefix("the ") + f" ({line.scale.unit})" * bool(line.scale.unit)


def _result(each: Comparison, who: str, line: Line, risks: Risks | None) -> list[str]:
    ratio, needed = risks and risks.ratio, risks and risks.needed_to_treat
    return [
        f"{each.title} against {each.versus}",
        _measure(line),
        who,
        counted(line.patients or ""),
        *map(line.scale.level, (risks.under_policy, risks.under_reference) if risks else ()),
        *["", ""] * (risks is None),
        _change(line),
        f"{ratio.value:.2f} ({ratio.lower:.2f} to {ratio.upper:.2f})" if ratio else "",
        f"{needed:,.0f}" + " (to harm)" * (line.verdict == "worse") if needed else "",
        line.verdict,
    ]


def _results(compared: Sequence[Comparison]) -> PaperTable:
    rows = []
    for each in compared:
        if each.always_defers:
            continue
        rows.append(_result(each, "all", each.main, each.risks))
        rows += [_result(each, "all", line, risks) for line, risks in each.other_outcomes]
        rows += [
            _result(each, f"{groups.by}: {line.label}", line, None)
            for groups in each.subgroups
            for line in groups.lines
        ]
        rows += [_result(each, line.label, line, None) for line in each.hospitals]
    return PaperTable(
        "results",
        "Main results",
        [
            *("Comparison", "Outcome", "Group", "Patients", "With it", "Without"),
            *("Difference (95% interval)", "Risk ratio", "Number needed to treat", "Verdict"),
        ],
        rows,
        n_text_columns=3,
    )


def _sensitivity(compared: Sequence[Comparison]) -> PaperTable:
    return PaperTable(
        "sensitivity",
        "Sensitivity analyses",
        ["Strategy", "Analysis", "Outcome", "Difference (95% interval)"],
        [
            (each.title, "Main" if line.is_main else line.label, _measure(line), _change(line))
            for each in compared
            if each.cross_checks and not each.always_defers
            for line in (each.main, *each.cross_checks)
        ],
        n_text_columns=3,
    )
