"""A page of sections, each with sentences, figures and tables: one file that loads nothing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedboost.runs.report.console import Table
from fedboost.runs.report.plots import Plot, as_svg


@dataclass(frozen=True)
class Section:
    title: str
    sentences: Sequence[str] = field(default_factory=tuple)
    plots: Sequence[Plot] = field(default_factory=tuple)
    tables: Sequence[Table] = field(default_factory=tuple)
    is_warning: bool = False
    is_folded: bool = False  # whether only its title shows, until it is opened


def render(title: str, subtitle: str, sections: Iterable[Section | None]) -> str:
    """Return the page as HTML, with all text escaped.

    The first section that is no warning is set off as the verdict.
    """
    templates = Environment(
        loader=PackageLoader("fedboost.runs.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(
        title=title,
        subtitle=subtitle,
        sections=[section for section in sections if section],
        svg=as_svg,
        version=version("fedboost"),
    )
