"""The parts of a report, and the page that holds them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from flowsift.redaction import redact


@dataclass
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    folded_as: str = ""  # a long table is shown behind this caption


@dataclass
class Chart:
    caption: str
    svg: Markup


@dataclass
class Section:
    title: str
    blocks: list[str | Table | Chart] = field(default_factory=list)


def render(
    title: str, verdict: Sequence[str], warnings: Sequence[str], sections: Sequence[Section]
) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else redact(value),
    )
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    return template.render(
        title=title,
        verdict=verdict,
        warnings=warnings,
        sections=[section for section in sections if section.blocks],
    )


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.2%}"
