"""Renders the page."""

from collections.abc import Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup

from flowsift.errors import redact
from flowsift.report.blocks import Section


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
    filled = [section for section in sections if section.blocks]
    return template.render(title=title, verdict=verdict, warnings=warnings, sections=filled)
