"""Gives each source file to the reader of its kind."""

from collections.abc import Iterator

from flowsift.capture.containers import is_capture
from flowsift.capture.packets import PacketCounts
from flowsift.config import Config
from flowsift.data.flows.dialects import Dialect
from flowsift.data.readers.captures import read_capture
from flowsift.data.readers.payload_rows import read_payload_rows
from flowsift.data.readers.shards import StoredDataset
from flowsift.data.readers.tables import read_table
from flowsift.data.rows import Rows
from flowsift.data.sources import SourceFile
from flowsift.io.inputs import open_input


def read_file(
    file: SourceFile, config: Config, expected: Dialect | None, tally: PacketCounts
) -> Iterator[Rows]:
    if file.kind == "idx":
        yield read_payload_rows(file.location)
    elif file.kind == "dataset":
        yield from StoredDataset.open(file.location).read(config)
    else:
        with open_input(file.location) as source:
            if file.kind == "table" or (file.kind is None and not is_capture(source.head())):
                yield from read_table(source, config.data, expected)
            else:
                yield from read_capture(source, config, expected, tally, file.later_parts)
