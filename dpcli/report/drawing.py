"""What all figures share: their look, their colours and their reproducible bytes."""

import io
import logging
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from dpcli.runtime.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAGE_WIDTH = 8.0  # inches
COLUMN_WIDTH = 3.6  # at which 8.5-point text is still 11 pixels high on a phone
# Okabe and Ito's palette, then two of Tol's: all stay apart under each kind of colour blindness.
BLUE, ORANGE, GREEN, VERMILION = "#0072b2", "#e69f00", "#009e73", "#d55e00"
COLOURS = (BLUE, ORANGE, GREEN, "#cc79a7", "#56b4e9", VERMILION, "#332288", "#999933")
INK, GREY, PALE = "#1c2733", "#66717d", "#dfe3e8"

_STYLE = {
    "text.parse_math": False,  # a `$` in a column name is a dollar sign
    "font.family": "sans-serif",
    # Text is measured in the widest of these, so whichever the reader's browser has will fit.
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.w_pad": 0.06,
    "grid.color": PALE,
    "legend.frameon": False,
    "text.color": INK,
    "axes.labelcolor": INK,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "svg.fonttype": "none",
    "svg.hashsalt": "dpcli",
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
}
_NO_METADATA: dict[str, dict[str, Any]] = {
    "svg": dict.fromkeys(("Creator", "Date", "Format", "Type")),
    "pdf": dict.fromkeys(("Creator", "CreationDate", "Producer")),
    "png": {"Software": None},
}


@dataclass(frozen=True)
class Spot:
    """A point of a chart's first axes that the page lets the reader hover over or focus."""

    x: float
    y: float
    text: str
    key: str = ""


@dataclass(frozen=True, eq=False)
class Chart:
    name: str  # of its file, without the suffix
    title: str  # read out in its place by screen readers
    draw: Callable[[], "Figure"]
    spots: Sequence[Spot] = ()

    @cached_property
    def figure(self) -> "Figure":
        """Drawn on first use, as most are wanted only by `--figures`."""
        with house_style():
            return self.draw()


def cluster_colour(number: int) -> str:
    return COLOURS[(number - 1) % len(COLOURS)]


@contextmanager
def house_style() -> Iterator[None]:
    """Draw and render inside this, so that nobody's matplotlibrc changes the result."""
    # Without a writable home, importing matplotlib logs a complaint that cron would mail.
    logger = logging.getLogger("matplotlib")
    if not logger.handlers:
        logger.addHandler(logging.NullHandler())
    from matplotlib import style

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # SVG keeps text as text, and the browser has the glyphs that matplotlib's font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield


def new_figure(height: float, width: float = PAGE_WIDTH) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def render(figure: "Figure", file_format: str) -> bytes:
    """Return the figure as svg, pdf or png, with no date in it."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, dpi=300, metadata=_NO_METADATA[file_format])
    return buffer.getvalue()


def fitted_label(text: object, width: int, lines: int = 2) -> str:
    """Wrap a user's text. What cannot fit is cut from the middle, as names differ at their ends."""
    whole = printable(str(text)).replace("\n", " ")
    if len(whole) > (room := width * lines):
        whole = f"{whole[: room // 2 - 1]}…{whole[-(room // 2) :]}"
    wrapped = textwrap.wrap(whole, width)
    if len(wrapped) > lines:
        wrapped = [whole[start : start + width] for start in range(0, len(whole), width)]
    return "\n".join(wrapped)
