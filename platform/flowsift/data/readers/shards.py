"""Reads a stored data set, a part of one shard at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from flowsift.config import Config, RowKind, flatten
from flowsift.data.flows.dialects import DIALECTS, Dialect
from flowsift.data.rows import Rows
from flowsift.data.sessions.refine import NO_HANDSHAKE
from flowsift.errors import InputError
from flowsift.io.manifests import damage_reported, read_manifest
from flowsift.io.storage import Location

# The settings that reading uses up, which the manifest records.
RECORDED_SETTINGS: dict[str, Any] = {
    "capture": True,
    "refine": True,
    "data": {"label_column", "dialect"},
}
_READ_ROWS = 65536


@dataclass
class StoredDataset:
    folder: Location
    shards: dict[str, Dialect | None]
    dropped: Counter[str]
    rules: str | None  # the digest of those that gave the labels
    settings: dict[str, Any]  # how its sources were read, as far as the manifest tells

    @classmethod
    def open(cls, folder: Location) -> "StoredDataset":
        manifest = read_manifest(folder, "dataset")
        with damage_reported(folder, "dataset"):
            dialects, dropped = manifest["shards"], Counter(manifest["dropped"])
            shards = {
                name: DIALECTS[dialects[name]] if dialects[name] else None
                for name in manifest["files"]
                if name in dialects
            }
            settings = {"refine.require_handshake": True} if NO_HANDSHAKE in dropped else {}
            settings |= flatten({group: manifest.get(group, {}) for group in RECORDED_SETTINGS})
            return cls(folder, shards, dropped, manifest.get("rules"), settings)

    @property
    def kind(self) -> RowKind:
        return "flows" if any(self.shards.values()) else "sessions"

    def read(self, config: Config) -> Iterator[Rows]:
        import pyarrow.parquet as pq

        with damage_reported(self.folder, "dataset"):
            if (kept := self.settings["capture.keep_headers"]) != config.capture.keep_headers:
                raise InputError(f"{self.folder}: it was prepared with capture.keep_headers={kept}")
            for name, dialect in self.shards.items():
                with (self.folder / name).open() as stream:
                    for batch in pq.ParquetFile(stream).iter_batches(_READ_ROWS):
                        yield Rows(pa.table(batch), dialect)
