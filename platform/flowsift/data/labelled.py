"""Reads sources as labelled rows with stable ids, counting every row that is left out."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from flowsift.arrays import factorize, pick, repeated, to_arrow, to_numpy
from flowsift.capture.packets import Tally
from flowsift.config import Config
from flowsift.data import labels
from flowsift.data.dialects import Dialect
from flowsift.data.hashing import hash_rows
from flowsift.data.reading import Rows, read_file
from flowsift.data.rules import Reach, Rules
from flowsift.data.sources import CLASSES_FOR_EACH_EMPTY_ONE, SourceFile
from flowsift.errors import InputError

NO_LABEL = "no label"

log = logging.getLogger(__name__)


@dataclass
class Census:
    """What became of the rows read so far."""

    kept: Counter[str] = field(default_factory=Counter)  # by label
    dropped: Counter[str] = field(default_factory=Counter)  # by reason
    lost: dict[str, Counter[str]] = field(default_factory=dict)  # by label, then reason
    packets: Tally = field(default_factory=Tally)
    reach: Counter[str] = field(default_factory=Counter)  # of each label rule, by its number

    def drop(self, reason: str, count: int) -> None:
        if count:
            self.dropped[reason] += int(count)

    def add(self, other: "Census") -> None:
        self.kept += other.kept
        self.dropped += other.dropped
        self.packets.add(other.packets)
        self.reach |= other.reach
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
            if len(self.classes()) < CLASSES_FOR_EACH_EMPTY_ONE * len(emptied):
                raise InputError(message)
            log.warning("%s, and is left out", message)
        if not self.kept:
            raise InputError(
                f"{origin}: no usable rows"
                f" ({_listed(self.dropped + self.packets.skipped) or 'no packets'})"
            )


# Their labels may be anything.
_TABLE_FAULTS = {"line cut short", "too many cells", "a total, not a flow"}


def _listed(reasons: Counter[str]) -> str:
    return ", ".join(f"{reason}: {count}" for reason, count in reasons.most_common())


def check_rules(config: Config, census: Census, *, every_rule: bool) -> None:
    """Once every source has been read, refuse the label rules that met nothing."""
    if config.data.labels:
        Rules.load(config.data.labels).check(census.reach, census.kept, every_rule=every_rule)


def read_labelled(
    file: SourceFile, config: Config, expected: Dialect | None, census: Census, id_prefix: str = ""
) -> Iterator[Rows]:
    """A file's usable rows, with `label`, `row_id` and `from_capture`."""
    rules = Rules.load(config.data.labels) if config.data.labels else None
    if file.kind == "capture" and not rules and not file.label:
        raise InputError(
            f"{file.location}: this capture is in no class's folder. Move it, or set data.labels."
        )
    if file.kind == "dataset":
        from flowsift.data.stored import stored_drops, stored_rules

        census.dropped += stored_drops(file.location)
        if rules and rules.digest() == stored_rules(file.location):  # applied and checked then
            census.reach |= Counter({str(n): int(Reach.MET) for n in range(len(rules.rules))})
            rules = None
    done = 0
    for rows in read_file(file, config, expected, census.packets):
        table = rows.table
        if not len(table):
            continue
        if rules:
            folder = "" if file.kind == "dataset" else file.location.parent.path
            table = _with(table, "label", rules.label(table, folder, census.reach))
        elif file.kind == "capture":
            table = _with(table, "label", repeated(file.label, len(table)))
        elif "label" not in table.column_names:
            raise InputError(
                f"{file.location}: no label column was found. Name it with data.label_column."
            )
        if file.kind != "dataset":
            numbers = np.arange(done, done + len(table))
            table = _with(table, "row_id", _row_ids(id_prefix + _id_name(file), numbers))
            is_captured = np.full(len(table), file.kind == "capture")
            table = _with(table, "from_capture", to_arrow(is_captured))
        elif id_prefix:
            table = _with(table, "row_id", _row_ids(id_prefix, to_numpy(table["row_id"])))
        done += len(table)
        table = _usable(table, census)
        if len(table):
            yield Rows(table, rows.dialect)
    if not done and not rules:
        census.lost.setdefault(file.label, Counter())["captures without TCP or UDP"] += 1


def id_prefixes(files: list[SourceFile]) -> Mapping[str, str]:
    """By path, what keeps a file's row ids from another's: the last folders in which they differ.

    So ids are the same wherever the sources lie.
    """
    namesakes = defaultdict(list)
    for file in files:
        namesakes[_id_name(file)].append(file.location.path)
    # A data set may hold rows of any name.
    prefixes = {
        file.location.path: _id_name(file) if file.kind == "dataset" and len(files) > 1 else ""
        for file in files
    }
    for paths in namesakes.values():
        depth = 1
        while len({prefixes[path] for path in paths}) < len(set(paths)):
            depth += 1
            prefixes |= {path: "/".join(path.split("/")[-depth:]) for path in paths}
    return prefixes


def _id_name(file: SourceFile) -> str:
    return f"{file.label if file.kind == 'capture' else ''}/{file.location.base_name}"


def _row_ids(name: str, numbers: np.ndarray) -> pa.Array:
    salt = int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:7])
    return to_arrow(hash_rows([np.full(len(numbers), salt), numbers]))


def _with(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, column)
    return table.append_column(name, column)


def _usable(table: pa.Table, census: Census) -> pa.Table:
    (written, name_of), (reasons, reason_of) = (
        factorize(table["label"]),
        factorize(table["dropped"]),
    )
    names = [labels.tidy(name) for name in written]
    pairs, pair_of, counts = np.unique(
        name_of.astype(np.int64) * len(reasons) + reason_of, return_inverse=True, return_counts=True
    )
    is_usable = np.zeros(len(pairs), bool)
    for number, (pair, count) in enumerate(zip(pairs.tolist(), counts.tolist(), strict=True)):
        name, reason = names[pair // len(reasons)], reasons[pair % len(reasons)]
        if name and not reason:
            if labels.is_garbled(label := written[pair // len(reasons)]):
                raise InputError(
                    f"{table['file'][0]}: the label '{label[:40]}' is not UTF-8 text. Save the"
                    " file in the encoding UTF-8."
                )
            census.kept[name] += count
            is_usable[number] = True
        else:
            census.drop(reason or NO_LABEL, count)
            if name:
                census.lost.setdefault(name, Counter())[reason] += count
    table = _with(table, "label", pick(names, name_of))
    return table if is_usable.all() else table.filter(to_arrow(is_usable[pair_of]))
