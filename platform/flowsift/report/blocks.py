"""What a report is made of."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    folded_as: str = ""  # a long table is shown behind this caption


@dataclass
class Chart:
    caption: str
    svg: str  # a `Markup`, or it is escaped


@dataclass
class Section:
    title: str
    blocks: list[str | Table | Chart] = field(default_factory=list)


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.2%}"
