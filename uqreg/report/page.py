"""One self-contained HTML page: no scripts, and nothing fetched."""

import base64
import io
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from uqreg.report.tables import TextTable


class Picture(NamedTuple):
    """An image as a data address, and what it shows."""

    source: str
    caption: str


class Section(NamedTuple):
    """A heading, then sentences, tables and pictures."""

    title: str
    sentences: Sequence[str] = ()
    tables: Sequence[TextTable] = ()
    pictures: Sequence[Picture] = ()


def panels(count: int, columns: int = 3, height: float = 3.0) -> tuple[Figure, list[Axes]]:
    """Make a figure of small panels, without touching pyplot's state."""
    rows = -(-count // columns)
    figure = Figure(figsize=(11, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, at + 1) for at in range(count)]


def picture(figure: Figure, caption: str) -> Picture:
    """Render a figure. The browser draws its text, so any script works."""
    buffer = io.BytesIO()
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "uqreg"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return Picture(
        "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode(), caption
    )


def render(title: str, sections: Sequence[Section]) -> str:
    """Fill the page's template, escaping all text."""
    loader = jinja2.PackageLoader("uqreg.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("page.html").render(title=title, sections=sections)
