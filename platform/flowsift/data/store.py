"""Stores a data set as Parquet shards and a manifest, one source file at a time."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from flowsift.capture.packets import PacketCounts
from flowsift.config import Config
from flowsift.data.counts import RowCounts
from flowsift.data.dataset import check_rules, read_labelled
from flowsift.data.labels.rules import Rules
from flowsift.data.readers.shards import RECORDED_SETTINGS
from flowsift.data.rows import Rows
from flowsift.data.sessions.views import without_secrets
from flowsift.data.sources import SourceFile
from flowsift.errors import InputError
from flowsift.io.manifests import FORMAT_VERSIONS, damage_reported, write_manifest
from flowsift.io.storage import Location

_SHARD_BYTES = 128 << 20


@dataclass
class StoredFile:
    """The shards that one source file became."""

    receipt: str  # written after them; its presence means that the file is finished
    shards: dict[str, str | None]  # each shard's dialect
    counts: RowCounts
    was_finished: bool = False


def store_file(
    file: SourceFile, config: Config, folder: Location, id_prefixes: Mapping[str, str]
) -> StoredFile:
    """Write a file's shards, unless an earlier run did so with the same bytes and settings."""
    id_prefix = id_prefixes[file.location.path]
    stem = f"shards/{_signature(file, config, id_prefix)}"
    receipt = f"{stem}.json"
    if (folder / receipt).exists() and file.kind not in (None, "dataset"):
        with damage_reported(folder, "dataset"):
            saved = json.loads((folder / receipt).read())
            if all((folder / shard).exists() for shard in saved["shards"]):
                return StoredFile(receipt, saved["shards"], _counts_from(saved), was_finished=True)
    stored, waiting = StoredFile(receipt, {}, RowCounts()), list[Rows]()

    def flush() -> None:
        name, dialect = f"{stem}-{len(stored.shards):04}.parquet", waiting[0].dialect
        with (folder / name).create() as stream:
            table = pa.concat_tables(rows.table for rows in waiting)
            table = table if dialect else without_secrets(table)
            encoding = {"compression": "zstd", "use_dictionary": ["file", "label"]}
            pq.write_table(table, stream, write_statistics=False, **encoding)
        stored.shards[name] = dialect.name if dialect else None
        waiting.clear()

    for rows in read_labelled(file, config, None, stored.counts, id_prefix):
        is_alike = not waiting or (rows.dialect, rows.table.schema) == (
            waiting[0].dialect,
            waiting[0].table.schema,
        )
        if not is_alike or sum(each.table.nbytes for each in waiting) > _SHARD_BYTES:
            flush()
        waiting.append(rows)
    if waiting:
        flush()
    content = vars(stored.counts) | {
        "packets": vars(stored.counts.packets),
        "shards": stored.shards,
    }
    (folder / receipt).write(json.dumps(content).encode())
    return stored


def publish(
    folder: Location, parts: list[StoredFile], config: Config, origin: str
) -> dict[str, Any]:
    """Write the manifest. Returns its summary."""
    counts = RowCounts()
    for part in parts:
        counts.add(part.counts)
    check_rules(config, counts, every_rule=True)
    counts.check(origin, every_class=True)
    shards = {name: dialect for part in parts for name, dialect in part.shards.items()}
    if len({dialect is None for dialect in shards.values()}) > 1:
        raise InputError(f"{origin}: flow tables cannot be mixed with sessions. Use --method elm.")
    config.for_rows("flows" if any(shards.values()) else "sessions", origin)
    summary = {
        "rows": counts.kept.total(),
        "classes": counts.classes(),
        "dropped": dict(counts.dropped),
        "skipped_packets": dict(counts.packets.skipped),
    }
    files = [*shards, *(part.receipt for part in parts)]
    how = config.model_dump(include=RECORDED_SETTINGS) | {"rules": _rules_digest(config)}
    write_manifest(folder, "dataset", summary | how | {"shards": shards, "files": files})
    return summary


def discard(folder: Location, parts: list[StoredFile]) -> None:
    """Remove what these parts wrote, and nothing that a user keeps beside it."""
    for part in parts:
        for name in (*part.shards, part.receipt):
            (folder / name).remove()
    if folder.is_local:
        with suppress(OSError):
            os.rmdir((folder / "shards").path)


def _rules_digest(config: Config) -> str | None:
    return Rules.load(config.data.labels).digest() if config.data.labels else None


def _signature(file: SourceFile, config: Config, id_prefix: str) -> str:
    inputs = list(file.parts)
    if file.kind == "idx":  # its labels and class names lie beside it
        inputs += [file.location.parent / name for name in file.location.parent.files()]
    states = [(each.path, each.name, (info := each.info()).size, info.mtime_ns) for each in inputs]
    settings = config.model_dump(include={"method", "capture", "refine", "data"})
    naming = file.label, id_prefix, _rules_digest(config)
    return hashlib.sha256(
        repr((states, naming, settings, FORMAT_VERSIONS["dataset"])).encode()
    ).hexdigest()[:20]


def _counts_from(saved: dict[str, Any]) -> RowCounts:
    packets = PacketCounts(saved["packets"]["packets"], Counter(saved["packets"]["skipped"]))
    lost = {label: Counter(reasons) for label, reasons in saved["lost"].items()}
    kept, dropped, reach = (Counter(saved[name]) for name in ("kept", "dropped", "reach"))
    return RowCounts(kept, dropped, lost, packets, reach)
