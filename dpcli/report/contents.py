"""Every number of a report, gathered once. The page, the figures and the tables draw this."""

from dataclasses import dataclass

from dpcli.report.results import Results
from dpcli.report.sections.clusters import Clustering, clusters_section
from dpcli.report.sections.comparisons import Tests
from dpcli.report.sections.lookup import Lookup, lookup_section
from dpcli.report.sections.moves import Transitions, moves_section
from dpcli.report.sections.outcomes import Endings
from dpcli.report.sections.policy import Learning, Planning, plan_section, policy_section
from dpcli.report.sections.protocol import ProtocolLine, protocol_section
from dpcli.report.sections.record import Provenance, record_section
from dpcli.report.sections.similarity import (
    Decisions,
    Similarity,
    decisions_section,
    similarity_section,
)
from dpcli.report.sections.sites import Sites, site_noun, sites_section
from dpcli.report.sections.situations import Situations, situation_labels, situations_section
from dpcli.report.sections.study import Criteria, Study, criteria_section, study_section
from dpcli.report.sections.verdict import tests_section


@dataclass(frozen=True)
class Contents:
    title: str
    min_count: int
    is_simulated: bool
    step: str  # what one row is called, such as "hour"
    event: str | None  # what ends a stay badly, such as "death"; None: the outcome is a reward
    site_noun: str
    bare_names: list[str]  # the columns that have no label
    criteria: Criteria
    study: Study | None
    situations: Situations | None
    lookup: Lookup | None
    sites: list[Sites]
    tests: Tests
    protocol: list[ProtocolLine]
    similarity: Similarity | None
    decisions: Decisions | None
    learning: Learning | None
    clustering: Clustering | None
    transitions: Transitions | None
    planning: Planning | None
    provenance: Provenance


def summarise(results: Results) -> Contents:
    endings = Endings.of(results) if results.cohort is not None else None
    label, tests = situation_labels(results), tests_section(results)
    situations = situations_section(results, endings, label, tests)
    criteria, glossary = criteria_section(results), results.glossary
    is_death = endings.is_death if endings is not None else True
    return Contents(
        title=results.settings.title,
        min_count=results.settings.min_count,
        is_simulated=results.is_simulated,
        step=glossary.step,
        event=results.event if is_death else None,
        site_noun=site_noun(results),
        bare_names=[
            n for n in sorted(glossary.columns) if n.isalpha() and n not in glossary.labels
        ],
        criteria=criteria,
        study=study_section(results, endings),
        situations=situations,
        lookup=lookup_section(results, endings, label, situations.described if situations else []),
        sites=sites_section(results),
        tests=tests,
        protocol=protocol_section(results, criteria, tests),
        similarity=similarity_section(results),
        decisions=decisions_section(results),
        learning=policy_section(results, tests),
        clustering=clusters_section(results, label, situations),
        transitions=moves_section(results),
        planning=plan_section(results, tests),
        provenance=record_section(results),
    )
