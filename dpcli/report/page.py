"""Filling the templates: one HTML file that needs nothing else."""

import re
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from dpcli.cohort.advice import Adviser
from dpcli.report.drawing import Chart, render
from dpcli.report.figures.clusters import cluster_colour
from dpcli.report.results import Results
from dpcli.report.roster import list_clusters
from dpcli.report.sections.cards import cards_section
from dpcli.report.sections.clusters import clusters_section
from dpcli.report.sections.cohort import cohort_section, decisions_section
from dpcli.report.sections.moves import moves_section
from dpcli.report.sections.policy import policy_section
from dpcli.report.sections.record import record_section
from dpcli.report.sections.similarity import similarity_section
from dpcli.report.sections.verdict import verdict_section
from dpcli.report.wording import listed, percent
from dpcli.runtime.text import printable


def build_page(results: Results, adviser: Adviser | None) -> tuple[str, list[Chart]]:
    """Return the page and its charts; `adviser` is the policy's. Call it inside `house_style`."""
    charts: list[Chart] = []

    def embed(chart: Chart) -> Markup:
        charts.append(chart)
        return _inline_svg(chart)

    environment = Environment(
        loader=PackageLoader("dpcli.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_text,
    )
    environment.filters |= {"percent": percent, "listed": listed}
    environment.globals |= {
        "embed": embed,
        "colour": cluster_colour,
        "min_count": results.settings.min_count,
    }
    page = environment.get_template("page.html").render(_sections(results, adviser))
    return re.sub(r"\s*\n\s*", "\n", page) + "\n", charts


def _sections(results: Results, adviser: Adviser | None) -> Mapping[str, Any]:
    roster = list_clusters(results)
    clusters = clusters_section(results, roster)
    return {
        "title": results.settings.title,
        "is_simulated": "simulation" in results.fitted,
        "cohort": cohort_section(results),
        "decisions": decisions_section(results),
        "similarity": similarity_section(results),
        "clusters": clusters,
        "cards": cards_section(results, roster),
        "moves": moves_section(results, (clusters or {}).get("centres", {})),
        "policy": policy_section(results, adviser),
        "verdict": verdict_section(results),
        "record": record_section(results),
    }


def _as_text(value: object) -> object:
    """Escaping keeps tags out; this keeps out the characters that reverse or hide text."""
    return printable(value) if type(value) is str else value


def _inline_svg(chart: Chart) -> Markup:
    drawing = render(chart.figure, "svg").decode()
    head, body = drawing[drawing.index("<svg") :].split(">", 1)
    view_box = re.findall(r'viewBox="([^"]+)"', head)[0]
    # Ids are shared by the whole page, and each figure starts its own from the same names.
    body = re.sub(r'<g id="[^"]*"', "<g", body)
    body = re.sub(
        r'(?<=[ (])(id="|xlink:href="#|clip-path="url\(#)(?=[^<>]*>)', rf"\1{chart.name}-", body
    )
    opening = Markup('<svg role="img" aria-label="{}" viewBox="{}">').format(chart.title, view_box)
    return opening + Markup(re.sub(r">\s+<", "><", body))
