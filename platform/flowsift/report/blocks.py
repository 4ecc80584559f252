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
