"""Filling the templates: one HTML file that needs nothing else."""

import base64
import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache
from importlib.resources import files

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from dpcli.report.charts import funnels, numbered
from dpcli.report.contents import Contents
from dpcli.report.drawing import Chart, Spot, cluster_colour, house_style, render
from dpcli.report.sections.comparisons import view_of
from dpcli.report.tables import PaperTable, part_name
from dpcli.report.wording import counted, listed, number, odds, p_value, percent, plain
from dpcli.runtime.text import printable


def build_page(
    contents: Contents,
    charts: Sequence[Chart],
    tables: Mapping[str, PaperTable],
    steps: Sequence[str],
) -> str:
    """Return the page. Its technical part has the templates in steps/, in the order of `steps`."""
    by_name = {chart.name: chart for chart in charts}
    script = _squeezed(files("dpcli.report").joinpath("templates/page.js").read_text("utf-8"))
    page = (
        _environment()
        .get_template("page.html")
        .render(
            vars(contents),
            embed=lambda name, place=1: _embedded(by_name[numbered(name, place)]),
            tables=tables,
            funnels=funnels(contents.sites),
            steps=steps,
            script=Markup(script),
            # The browser runs the script with this digest and no other, whatever the data hold.
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )
    return _squeezed(page) + "\n"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("dpcli.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_text,
    )
    filters = (
        counted,
        listed,
        number,
        odds,
        p_value,
        percent,
        plain,
        part_name,
        _data,
        _first_capital,
    )
    environment.filters |= {each.__name__.lstrip("_"): each for each in filters}
    environment.tests["nan"] = math.isnan
    environment.globals |= {
        "colour": cluster_colour,
        "numbered": numbered,
        "place": _place,
        "view_of": view_of,
    }
    return environment


def _squeezed(text: str) -> str:
    return re.sub(r"\s*\n\s*", "\n", text).strip()


def _as_text(value: object) -> object:
    """Escaping keeps tags out; this keeps out the characters that reverse or hide text."""
    return printable(value) if type(value) is str else value


@pass_context
def _first_capital(context: Context, text: str) -> str:
    """Leave as it is a column's own name, such as ph, and a word such as pH."""
    word = re.match(r"[a-z]+\b", text)
    return text[0].upper() + text[1:] if word and word[0] not in context["bare_names"] else text


def _data(value: object) -> str:
    """Spell numbers for the script, which reads them from an attribute."""
    return json.dumps(value, default=asdict, allow_nan=False, separators=(",", ":"))


def _place(value: float, low: float, high: float) -> float:
    """Return a value's place on a line from `low` to `high`, in percent."""
    return round(100 * float(np.clip((value - low) / (high - low), 0, 1)), 1) if high > low else 50


def _embedded(chart: Chart) -> tuple[Markup, list[tuple[Spot, float, float]]]:
    """Return a chart as inline SVG, and how far across and down it each spot lies, in percent."""
    figure = chart.figure
    with house_style():
        drawing = render(figure, "svg").decode()
    to_figure = figure.axes[0].transData + figure.transFigure.inverted()
    places = (100 * to_figure.transform((spot.x, spot.y)) for spot in chart.spots)
    spots = [
        (s, round(x, 2), round(100 - y, 2)) for s, (x, y) in zip(chart.spots, places, strict=True)
    ]
    head, body = drawing[drawing.index("<svg") :].split(">", 1)
    view_box = re.findall(r'viewBox="([^"]+)"', head)[0]
    # Ids are shared by the whole page, and each figure starts its own from the same names.
    body = re.sub(r'<g id="[^"]*"', "<g", body)
    body = re.sub(
        r'(?<=[ (])(id="|xlink:href="#|clip-path="url\(#)(?=[^<>]*>)', rf"\1{chart.name}-", body
    )
    opening = Markup('<svg role="img" aria-label="{}" viewBox="{}">').format(chart.title, view_box)
    return opening + Markup(re.sub(r">\s+<", "><", body)), spots
