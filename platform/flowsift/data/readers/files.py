"""Gives each source file to the reader of its kind."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import pyarrow as pa

from flowsift.capture.containers import is_capture
from flowsift.capture.packets import Onlooker, PacketCounts
from flowsift.config import Config, RowKind
from flowsift.data.flows.dialects import Dialect
from flowsift.data.readers.captures import Recordings, capture_sessions, read_capture
from flowsift.data.readers.payload_rows import read_payload_rows
from flowsift.data.readers.sequences import holds_sequences, read_sequences, sequence_rows
from flowsift.data.readers.shards import StoredDataset
from flowsift.data.readers.tables import read_arrow, read_table
from flowsift.data.rows import Rows
from flowsift.data.sources import SourceFile
from flowsift.io.inputs import open_input


def read_file(
    file: SourceFile,
    config: Config,
    expected: Dialect | None,
    tally: PacketCounts,
    onlooker: Onlooker | None = None,
) -> Iterator[Rows]:
    if file.kind == "idx":
        yield read_payload_rows(file.location)
    elif file.kind == "dataset":
        yield from StoredDataset.open(file.location).read(config)
    else:
        kind = kind_of_rows(file, config)
        with open_input(file.location) as source:
            if file.kind == "capture" or (file.kind is None and is_capture(source.head())):
                yield from read_capture(source, config, expected, tally, file.later_parts, onlooker)
            elif kind == "sessions":
                yield from read_sequences(source, config.data)
            else:
                yield from read_table(source, config.data, expected)


def read_session_files(
    files: Iterable[SourceFile], config: Config, tally: PacketCounts
) -> Iterator[Rows]:
    """As `read_file` on each in turn, but the sessions of small captures share batches."""
    for is_capture_file, run in groupby(files, lambda file: file.kind == "capture"):
        if is_capture_file:
            yield from map(Rows, capture_sessions(opened(run), config, tally, views=True))
        else:
            yield from (rows for file in run for rows in read_file(file, config, None, tally))


def opened(files: Iterable[SourceFile]) -> Recordings:
    for file in files:
        with open_input(file.location) as source:
            yield source, file.later_parts


def read_frame(
    name: str, table: pa.Table, config: Config, expected: Dialect | None
) -> Iterator[Rows]:
    """A table in memory, as the rows that the method reads."""
    if config.reads == "sessions":
        return iter([sequence_rows(name, table, config.data)] if len(table) else [])
    return read_arrow(name, table, config.data, expected)


def kind_of_rows(file: SourceFile, config: Config) -> RowKind | None:
    """What the file gives. None for a stream, unless the method says."""
    if file.kind == "dataset":
        return StoredDataset.open(file.location).kind
    if file.kind == "table" and config.reads != "flows":
        with open_input(file.location) as source:
            return "sessions" if holds_sequences(source) else "flows"
    if file.kind == "idx":
        return "sessions"
    return config.reads or ("sessions" if file.kind else None)
