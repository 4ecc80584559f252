"""What a report is made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass
class Table:
    rows: Sequence[Mapping[str, object]]  # each cell under its heading
    folded_as: str = ""  # a long table is shown behind this caption

    @classmethod
    def of(
        cls, pairs: Mapping[str, object], keys: str, values: str, folded_as: str = ""
    ) -> "Table":
        return cls([{keys: key, values: value} for key, value in pairs.items()], folded_as)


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


def context_lines(scores: Mapping[str, float] | None) -> list[str]:
    line = (
        "With each session alone it is {alone:.2%} right, with its neighbours as recorded"
        " {as_recorded:.2%}, and with three captures mixed on one client {mixed:.2%}."
    )
    return [line.format(**scores)] if scores else []
