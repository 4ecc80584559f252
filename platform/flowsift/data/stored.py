"""The stored data set: Parquet shards and a manifest, written one source file at a time."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from flowsift.capture.packets import Tally
from flowsift.config import Config, flatten
from flowsift.data.dialects import DIALECTS
from flowsift.data.labelled import Census, check_rules, read_labelled
from flowsift.data.reading import Rows
from flowsift.data.refine import NO_HANDSHAKE
from flowsift.data.rules import Rules
from flowsift.data.sources import SourceFile
from flowsift.data.views import without_secrets
from flowsift.errors import InputError
from flowsift.folders import FORMAT_VERSIONS, damage_reported, read_manifest, write_manifest
from flowsift.scope import check_method
from flowsift.storage import Location

_SHARD_BYTES = 128 << 20
_READ_ROWS = 65536
# The settings that reading uses up, which the manifest records.
_RECORDED: dict[str, Any] = {"capture": True, "refine": True, "data": {"label_column", "dialect"}}


@dataclass
class Stored:
    """The shards that one source file became."""

    receipt: str  # written after them; its presence means that the file is finished
    shards: dict[str, str | None]  # each shard's dialect
    census: Census
    was_finished: bool = False


def store_file(
    file: SourceFile, config: Config, folder: Location, id_prefixes: Mapping[str, str]
) -> Stored:
    """Write a file's shards, unless an earlier run did so with the same bytes and settings."""
    id_prefix = id_prefixes[file.location.path]
    stem = f"shards/{_signature(file, config, id_prefix)}"
    receipt = f"{stem}.json"
    if (folder / receipt).exists() and file.kind not in (None, "dataset"):
        with damage_reported(folder, "dataset"):
            saved = json.loads((folder / receipt).read())
            if all((folder / shard).exists() for shard in saved["shards"]):
                return Stored(receipt, saved["shards"], _census_from(saved), was_finished=True)
    stored, waiting = Stored(receipt, {}, Census()), list[Rows]()

    def flush() -> None:
        name, dialect = f"{stem}-{len(stored.shards):04}.parquet", waiting[0].dialect
        with (folder / name).create() as stream:
            table = pa.concat_tables(rows.table for rows in waiting)
            pq.write_table(
                table if dialect else without_secrets(table),
                stream,
                compression="zstd",
                use_dictionary=["file", "label"],
                write_statistics=False,
            )
        stored.shards[name] = dialect.name if dialect else None
        waiting.clear()

    for rows in read_labelled(file, config, None, stored.census, id_prefix):
        is_alike = not waiting or (rows.dialect, rows.table.schema) == (
            waiting[0].dialect,
            waiting[0].table.schema,
        )
        if not is_alike or sum(each.table.nbytes for each in waiting) > _SHARD_BYTES:
            flush()
        waiting.append(rows)
    if waiting:
        flush()
    content = vars(stored.census) | {
        "packets": vars(stored.census.packets),
        "shards": stored.shards,
    }
    (folder / receipt).write(json.dumps(content).encode())
    return stored


def publish(folder: Location, parts: list[Stored], config: Config, origin: str) -> dict[str, Any]:
    """Write the manifest. Returns its summary."""
    census = Census()
    for part in parts:
        census.add(part.census)
    check_rules(config, census, every_rule=True)
    census.check(origin, every_class=True)
    shards = {name: dialect for part in parts for name, dialect in part.shards.items()}
    if len({dialect is None for dialect in shards.values()}) > 1:
        raise InputError(f"{origin}: flow tables cannot be mixed with sessions. Use --method elm.")
    check_method(config, any(shards.values()), origin)
    summary = {
        "rows": census.kept.total(),
        "classes": census.classes(),
        "dropped": dict(census.dropped),
        "skipped_packets": dict(census.packets.skipped),
    }
    files = [*shards, *(part.receipt for part in parts)]
    how = config.model_dump(include=_RECORDED) | {"rules": _rules_digest(config)}
    write_manifest(folder, "dataset", summary | how | {"shards": shards, "files": files})
    return summary


def discard(folder: Location, parts: list[Stored]) -> None:
    """Remove what these parts wrote, and nothing that a user keeps beside it."""
    for part in parts:
        for name in (*part.shards, part.receipt):
            (folder / name).remove()
    if folder.is_local:
        with suppress(OSError):
            os.rmdir((folder / "shards").path)


def read_shards(folder: Location, config: Config) -> Iterator[Rows]:
    manifest = read_manifest(folder, "dataset")
    with damage_reported(folder, "dataset"):
        if manifest["capture"]["keep_headers"] != config.capture.keep_headers:
            raise InputError(
                f"{folder}: it was prepared with"
                f" capture.keep_headers={manifest['capture']['keep_headers']}"
            )
        for name in filter(manifest["shards"].__contains__, manifest["files"]):
            dialect = manifest["shards"][name]
            with (folder / name).open() as stream:
                for batch in pq.ParquetFile(stream).iter_batches(_READ_ROWS):
                    yield Rows(pa.table(batch), DIALECTS[dialect] if dialect else None)


def stored_drops(folder: Location) -> Counter[str]:
    with damage_reported(folder, "dataset"):
        return Counter(read_manifest(folder, "dataset")["dropped"])


def stored_rules(folder: Location) -> str | None:
    """The digest of the rules that gave the labels."""
    return read_manifest(folder, "dataset").get("rules")


def stored_settings(folder: Location) -> dict[str, Any]:
    """How its sources were read, under dotted keys, as far as the manifest tells."""
    manifest = read_manifest(folder, "dataset")
    with damage_reported(folder, "dataset"):
        evident = {"refine.require_handshake": True} if NO_HANDSHAKE in manifest["dropped"] else {}
        return evident | flatten({group: manifest.get(group, {}) for group in _RECORDED})


def holds_flows(folder: Location) -> bool:
    with damage_reported(folder, "dataset"):
        return any(read_manifest(folder, "dataset")["shards"].values())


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


def _census_from(saved: dict[str, Any]) -> Census:
    packets = Tally(saved["packets"]["packets"], Counter(saved["packets"]["skipped"]))
    lost = {label: Counter(reasons) for label, reasons in saved["lost"].items()}
    kept, dropped, reach = (Counter(saved[name]) for name in ("kept", "dropped", "reach"))
    return Census(kept, dropped, lost, packets, reach)
