"""The one path from a file's bytes to rows, for training, `classify` and the server alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flowsift.arrays import pick, to_arrow, to_numpy
from flowsift.capture.containers import is_capture
from flowsift.capture.directions import Directions
from flowsift.capture.packets import Tally
from flowsift.capture.sessions import read_sessions
from flowsift.config import Config
from flowsift.data.dialects import DIALECTS, FEATURES, METERS, Dialect, dialect_named
from flowsift.data.refine import refine
from flowsift.data.sources import SourceFile
from flowsift.errors import InputError
from flowsift.storage import Input, Location, open_input

SESSION_COLUMNS = (
    *("file", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "first_seen", "last_seen"),
    *(
        "fwd_packets",
        "bwd_packets",
        "fwd_bytes",
        "bwd_bytes",
        "server_name",
        "alpn",
        "ja4",
        "community_id",
    ),
)
ONE_PACKET = "one packet, which the original meter discards"
Parts = Sequence[Location]  # the files that carry on a rotated capture


@dataclass
class Rows:
    """Sessions, or flows if they have a dialect. Those that cannot be used say why in `dropped`."""

    table: pa.Table
    dialect: Dialect | None = None
    one_way: pa.ChunkedArray | None = None  # of a capture's flows: one direction was not captured

    def __getitem__(self, rows: slice) -> "Rows":
        return Rows(self.table[rows], self.dialect, self.one_way and self.one_way[rows])

    @classmethod
    def concatenate(cls, parts: list["Rows"]) -> "Rows":
        """Parts of one file."""
        one_way = [chunk for part in parts if part.one_way for chunk in part.one_way.chunks]
        table = pa.concat_tables(part.table for part in parts)
        return cls(table, parts[0].dialect, pa.chunked_array(one_way) if one_way else None)


def read_file(
    file: SourceFile, config: Config, expected: Dialect | None, tally: Tally
) -> Iterator[Rows]:
    if file.kind == "idx":
        from flowsift.data.idx import read_payload_rows

        yield Rows(read_payload_rows(file.location))
    elif file.kind == "dataset":
        from flowsift.data.stored import read_shards

        yield from read_shards(file.location, config)
    else:
        with open_input(file.location) as source:
            is_table = file.kind == "table" or (file.kind is None and not is_capture(source.head()))
            if is_table:
                from flowsift.data.tables import read_table

                yield from read_table(source, config.data, expected)
            else:
                yield from read_capture(source, config, expected, tally, file.later_parts)


def read_capture(
    source: Input, config: Config, expected: Dialect | None, tally: Tally, later_parts: Parts = ()
) -> Iterator[Rows]:
    """Flows for the ELM, as `expected`'s meter computes them, and otherwise sessions."""
    if config.method != "elm":
        tables = capture_sessions(source, config, tally, later_parts, views=True)
        return map(Rows, tables)
    dialect = (
        dialect_named(config.data.dialect)
        if config.data.dialect
        else expected or DIALECTS["corrected"]
    )
    if config.data.allow_other_meter and dialect.meter not in ("corrected", "original"):
        dialect = DIALECTS["corrected"]
    return (
        Rows(_as_read_from_table(table.drop_columns("one_way")), dialect, table["one_way"])
        for table in capture_flows(source, config, dialect, tally, later_parts)
    )


def capture_sessions(
    source: Input, config: Config, tally: Tally, later_parts: Parts = (), *, views: bool
) -> Iterator[pa.Table]:
    own, directions, parts = Tally(), Directions(), _opened(source, later_parts)
    for table in read_sessions(parts, config.capture, own, directions, views=views):
        yield refine(table, config.refine)
    _account(source, own, directions, tally)


def capture_flows(
    source: Input, config: Config, dialect: Dialect, tally: Tally, later_parts: Parts = ()
) -> Iterator[pa.Table]:
    from flowsift.capture.flows import read_flows

    if dialect.meter not in ("corrected", "original"):
        raise InputError(
            f"{source.name}: columns from {METERS[dialect.meter]} cannot be computed from a"
            " capture. Set data.allow_other_meter=true to use the corrected meter's in their"
            " place."
        )
    own, directions, parts = Tally(), Directions(), _opened(source, later_parts)
    done, original = 0, dialect.meter == "original"
    for table in read_flows(
        parts,
        config.capture,
        own,
        directions,
        original=original,
        count_padding=dialect.counts_padding,
    ):
        lone = original & (
            to_numpy(table["Total Fwd Packet"]) + to_numpy(table["Total Bwd packets"]) == 1
        )
        table = table.add_column(1, "row", to_arrow(np.arange(done + 1, done + len(table) + 1)))
        done += len(table)
        yield table.append_column("dropped", pick(["", ONE_PACKET], lone.astype(np.int32)))
    _account(source, own, directions, tally)


def _opened(source: Input, later_parts: Parts) -> Iterator[Input]:
    yield source
    for location in later_parts:
        with open_input(location) as part:
            yield part


def _account(source: Input, own: Tally, directions: Directions, total: Tally) -> None:
    if own.skipped.total() == own.packets:
        own.warn(source.name, own.why_empty())
    if notice := directions.notice():
        own.warn(source.name, notice)
    total.add(own)


def _as_read_from_table(flows: pa.Table) -> pa.Table:
    """Features as float32 and the rest as text."""
    kinds = {"row": pa.int64()} | dict.fromkeys(FEATURES, pa.float32())
    return flows.cast(
        pa.schema((name, kinds.get(name, pa.string())) for name in flows.column_names), safe=False
    )
