"""Sources as a stream of labelled rows with stable ids. Every row that is left out is counted."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from flowsift.compute.arrow import factorize, pick, repeated, to_arrow, to_numpy
from flowsift.compute.hashing import hash_rows
from flowsift.config import Config
from flowsift.data.counts import RowCounts
from flowsift.data.flows.dialects import Dialect
from flowsift.data.labels.classes import clean_label, is_garbled
from flowsift.data.labels.rules import Reach, Rules
from flowsift.data.readers.files import read_file
from flowsift.data.readers.shards import StoredDataset
from flowsift.data.rows import Rows, with_column
from flowsift.data.sources import SourceFile
from flowsift.data.targets.columns import with_target_columns
from flowsift.errors import InputError
from flowsift.io.progress import bar

NO_LABEL = "no label"


@dataclass
class Dataset:
    """Captures, tables or stored shards, read a batch at a time. It holds no rows itself."""

    files: list[SourceFile]
    config: Config
    dialect: Dialect | None = None  # for tables that leave a choice; by default the first one's
    counts: RowCounts = field(default_factory=RowCounts)  # of the batches so far

    def batches(self) -> Iterator[Rows]:
        prefixes = id_prefixes(self.files)
        with bar("Reading", len(self.files)) as advance:
            for file in self.files:
                prefix = prefixes[file.location.path]
                for rows in read_labelled(file, self.config, self.dialect, self.counts, prefix):
                    self.dialect = self.dialect or rows.dialect
                    yield rows
                advance(file.location.base_name)


def check_rules(config: Config, counts: RowCounts, *, every_rule: bool) -> None:
    """Once every source has been read, refuse the label rules that met nothing."""
    if config.data.labels:
        Rules.load(config.data.labels).check(counts.reach, counts.kept, every_rule=every_rule)


def read_labelled(
    file: SourceFile,
    config: Config,
    expected: Dialect | None,
    counts: RowCounts,
    id_prefix: str = "",
) -> Iterator[Rows]:
    """A file's usable rows, with `label`, `row_id` and `from_capture`."""
    rules = Rules.load(config.data.labels) if config.data.labels else None
    if file.kind == "capture" and not rules and not file.label:
        raise InputError(
            f"{file.location}: this capture is in no class's folder. Move it, or set data.labels."
        )
    if file.kind == "dataset":
        stored = StoredDataset.open(file.location)
        counts.dropped += stored.dropped
        if rules and rules.digest() == stored.rules:  # applied and checked then
            counts.reach |= Counter({str(n): int(Reach.MET) for n in range(len(rules.rules))})
            rules = None
    done = 0
    batches = read_file(file, config, expected, counts.packets)
    for rows in batches if file.kind == "dataset" else with_target_columns(batches, config.data):
        table = rows.table
        if not len(table):
            continue
        if rules:
            folder = "" if file.kind == "dataset" else file.location.parent.path
            table = with_column(table, "label", rules.label(table, folder, counts.reach))
        elif file.kind == "capture":
            table = with_column(table, "label", repeated(file.label, len(table)))
        elif "label" not in table.column_names:
            raise InputError(
                f"{file.location}: no label column was found. Name it with data.label_column."
            )
        if file.kind != "dataset":
            numbers = np.arange(done, done + len(table))
            table = with_column(table, "row_id", _row_ids(id_prefix + _id_name(file), numbers))
            is_captured = np.full(len(table), file.kind == "capture" or _has_captures(rows))
            table = with_column(table, "from_capture", to_arrow(is_captured))
        elif id_prefix:
            table = with_column(table, "row_id", _row_ids(id_prefix, to_numpy(table["row_id"])))
        done += len(table)
        table = _usable(table, counts)
        if len(table):
            yield Rows(table, rows.dialect)
    if not done and not rules:
        counts.lost.setdefault(file.label, Counter())["captures without TCP or UDP"] += 1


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


def _usable(table: pa.Table, counts: RowCounts) -> pa.Table:
    written, name_of = factorize(table["label"])
    reasons, reason_of = factorize(table["dropped"])
    names = [clean_label(name) for name in written]
    pairs, pair_of, sizes = np.unique(
        name_of.astype(np.int64) * len(reasons) + reason_of, return_inverse=True, return_counts=True
    )
    is_usable = np.zeros(len(pairs), bool)
    for number, (pair, count) in enumerate(zip(pairs.tolist(), sizes.tolist(), strict=True)):
        name, reason = names[pair // len(reasons)], reasons[pair % len(reasons)]
        if name and not reason:
            if is_garbled(label := written[pair // len(reasons)]):
                raise InputError(
                    f"{table['file'][0]}: the label '{label[:40]}' is not UTF-8 text. Save the"
                    " file in the encoding UTF-8."
                )
            counts.kept[name] += count
            is_usable[number] = True
        else:
            counts.drop(reason or NO_LABEL, count)
            if name:
                counts.lost.setdefault(name, Counter())[reason] += count
    table = with_column(table, "label", pick(names, name_of))
    return table if is_usable.all() else table.filter(to_arrow(is_usable[pair_of]))


def _has_captures(rows: Rows) -> bool:
    return rows.kind == "sessions" and "capture" in rows.table.column_names
