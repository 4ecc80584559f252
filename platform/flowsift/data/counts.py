"""Counts the rows that are kept, and those that are left out and why."""

import logging
from collections import Counter
from dataclasses import dataclass, field

from flowsift.capture.packets import PacketCounts
from flowsift.data.flows.cells import LONG_LINE, SHORT_LINE, TOTAL
from flowsift.data.labels.classes import label_key, usual_spellings
from flowsift.data.sources import CLASSES_FOR_EACH_EMPTY_ONE
from flowsift.errors import InputError

log = logging.getLogger(__name__)
# The label of a row with such a fault may be anything.
_TABLE_FAULTS = {SHORT_LINE, LONG_LINE, TOTAL}


@dataclass
class RowCounts:
    """What became of the rows read so far."""

    kept: Counter[str] = field(default_factory=Counter)  # by label
    dropped: Counter[str] = field(default_factory=Counter)  # by reason
    lost: dict[str, Counter[str]] = field(default_factory=dict)  # by label, then reason
    packets: PacketCounts = field(default_factory=PacketCounts)
    reach: Counter[str] = field(default_factory=Counter)  # of each label rule, by its number

    def drop(self, reason: str, count: int) -> None:
        if count:
            self.dropped[reason] += int(count)

    def add(self, other: "RowCounts") -> None:
        self.kept += other.kept
        self.dropped += other.dropped
        self.packets.add(other.packets)
        self.reach |= other.reach
        for label, reasons in other.lost.items():
            self.lost.setdefault(label, Counter()).update(reasons)

    def classes(self) -> dict[str, int]:
        merged: Counter[str] = Counter()
        for label, name in usual_spellings(self.kept).items():
            merged[name] += self.kept[label]
        return dict(sorted(merged.items(), key=lambda item: label_key(item[0])))

    def emptied(self) -> dict[str, str]:
        """The classes that have no usable row, and what became of their rows."""
        left = set(map(label_key, self.kept))
        return {
            label: _listed(reasons)
            for label, reasons in self.lost.items()
            if label_key(label) not in left and reasons.keys() - _TABLE_FAULTS
        }

    def check(self, origin: str, *, every_class: bool) -> None:
        """Refuse sources with no usable row, or if asked with a class that has none.

        One such class among very many is left out with a warning: IoT Sentinel has one.
        """
        emptied = self.emptied() if every_class else {}
        for label, reasons in emptied.items():
            message = f"{origin}: class '{label}' has no usable rows ({reasons})"
            if len(self.classes()) < CLASSES_FOR_EACH_EMPTY_ONE * len(emptied):
                raise InputError(message)
            log.warning("%s, and is left out", message)
        if not self.kept:
            raise InputError(
                f"{origin}: no usable rows"
                f" ({_listed(self.dropped + self.packets.skipped) or 'no packets'})"
            )


def _listed(reasons: Counter[str]) -> str:
    return ", ".join(f"{reason}: {count}" for reason, count in reasons.most_common())
