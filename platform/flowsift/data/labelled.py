"""Reads sources as labelled rows with stable ids, counting every row that is left out."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.arrays import factorize, pick, repeated, to_arrow, to_numpy
from flowsift.capture.packets import Tally
from flowsift.config import Config
from flowsift.data import labels
from flowsift.data.dialects import Dialect
from flowsift.data.hashing import hash_rows
from flowsift.data.reading import Rows, read_file
from flowsift.data.rules import Rules
from flowsift.data.sources import SourceFile
from flowsift.errors import InputError

NO_LABEL = "no label"
_CLASSES_FOR_EACH_EMPTY_ONE = 20

log = logging.getLogger(__name__)


@dataclass
class Census:
    """What became of the rows read so far."""

    kept: Counter[str] = field(default_factory=Counter)  # by label
    dropped: Counter[str] = field(default_factory=Counter)  # by reason
    lost: dict[str, Counter[str]] = field(default_factory=dict)  # by label, then reason
    packets: Tally = field(default_factory=Tally)

    def drop(self, reason: str, count: int) -> None:
        if count:
            self.dropped[reason] += int(count)

    def add(self, other: "Census") -> None:
        self.kept += other.kept
        self.dropped += other.dropped
        self.packets.add(other.packets)
        for label, reasons in other.lost.items():
            self.lost.setdefault(label, Counter()).update(reasons)

    def classes(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for label, name in labels.spellings(self.kept).items():
            counts[name] += self.kept[label]
        return dict(sorted(counts.items(), key=lambda item: labels.key(item[0])))

    def emptied(self) -> dict[str, str]:
        """The classes that have no usable row, and what became of their rows."""
        left = set(map(labels.key, self.kept))
        return {
            label: _listed(reasons)
            for label, reasons in self.lost.items()
            if labels.key(label) not in left and reasons.keys() - _TABLE_FAULTS
        }

    def check(self, origin: str, *, every_class: bool) -> None:
        """Refuse sources with no usable row, or if asked with a class that has none.

        One such class among very many is left out with a warning: IoT Sentinel has one.
        """
        emptied = self.emptied() if every_class else {}
        for label, reasons in emptied.items():
            message = f"{origin}: class '{label}' has no usable rows ({reasons})"
            if len(self.classes()) < _CLASSES_FOR_EACH_EMPTY_ONE * len(emptied):
                raise InputError(message)
            log.warning("%s, and is left out", message)
        if not self.kept:
            raise InputError(
                f"{origin}: no usable rows"
                f" ({_listed(self.dropped + self.packets.skipped) or 'no packets'})"
            )


_TABLE_FAULTS = {"line cut short", "too many cells"}  # whose labels may be anything


def _listed(reasons: Counter[str]) -> str:
    return ", ".join(f"{reason}: {count}" for reason, count in reasons.most_common())


def read_labelled(
    file: SourceFile, config: Config, expected: Dialect | None, census: Census
) -> Iterator[Rows]:
    """A file's usable rows, with `label`, `row_id` and `from_capture`."""
    rules = (
        Rules.load(config.data.labels) if config.data.labels and file.kind == "capture" else None
    )
    if file.kind == "capture" and not rules and not file.label:
        raise InputError(
            f"{file.location}: this capture is in no class's folder. Move it, or set data.labels."
        )
    if file.kind == "dataset":
        from flowsift.data.stored import stored_drops

        census.dropped += stored_drops(file.location)
    done = 0
    for rows in read_file(file, config, expected, census.packets):
        table = rows.table
        if file.kind != "dataset":
            if file.kind == "capture":
                given = _apply(rules, file, rows) if rules else repeated(file.label, len(table))
                table = table.append_column("label", given)
            elif "label" not in table.column_names:
                raise InputError(
                    f"{file.location}: no label column was found. Name it with data.label_column."
                )
            table = table.append_column("row_id", to_arrow(_row_ids(file, done, len(table))))
            table = table.append_column(
                "from_capture", to_arrow(np.full(len(table), file.kind == "capture"))
            )
        done += len(table)
        table = _usable(table, census)
        if len(table):
            yield Rows(table, rows.dialect)
    if not done and not rules:
        census.lost.setdefault(file.label, Counter())["captures without TCP or UDP"] += 1


def _row_ids(file: SourceFile, start: int, count: int) -> np.ndarray:
    """The same wherever the source's folder lies, and whatever is read with it."""
    name = f"{file.label if file.kind == 'capture' else ''}/{file.location.base_name}"
    salt = int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:7])
    return hash_rows([np.full(count, salt), np.arange(start, start + count)])


def _usable(table: pa.Table, census: Census) -> pa.Table:
    (names, name_of), (reasons, reason_of) = factorize(table["label"]), factorize(table["dropped"])
    names = [labels.tidy(name) for name in names]
    pairs, pair_of, counts = np.unique(
        name_of.astype(np.int64) * len(reasons) + reason_of, return_inverse=True, return_counts=True
    )
    is_usable = np.zeros(len(pairs), bool)
    for number, (pair, count) in enumerate(zip(pairs.tolist(), counts.tolist(), strict=True)):
        name, reason = names[pair // len(reasons)], reasons[pair % len(reasons)]
        if name and not reason:
            census.kept[name] += count
            is_usable[number] = True
        else:
            census.drop(reason or NO_LABEL, count)
            if name:
                census.lost.setdefault(name, Counter())[reason] += count
    table = table.set_column(table.column_names.index("label"), "label", pick(names, name_of))
    return table if is_usable.all() else table.filter(to_arrow(is_usable[pair_of]))


def _apply(rules: Rules, file: SourceFile, rows: Rows) -> pa.Array:
    from flowsift.capture.flows import ENDPOINT_NAMES

    table = rows.table
    if rows.dialect is None:
        ends, starts = {name: table[name] for name in ENDPOINT_NAMES}, to_numpy(table["first_seen"])
    else:
        ends = {
            name: table[heading] if name.endswith("ip") else table[heading].cast(pa.int32())
            for name, heading in ENDPOINT_NAMES.items()
        }
        starts = to_numpy(pc.cast(table["Timestamp"], pa.timestamp("us")).cast(pa.int64())) / 1e6
    return rules.label(file.location.path, ends, starts)
