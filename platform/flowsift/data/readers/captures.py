"""Reads a capture as sessions, or as the flows of one of CICFlowMeter's versions."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from flowsift.capture.directions import Directions
from flowsift.capture.packets import Onlooker, PacketCounts
from flowsift.capture.sessions import SessionTracker
from flowsift.compute.arrow import pick, to_arrow, to_numpy
from flowsift.config import Config
from flowsift.data.flows.dialects import DIALECTS, FEATURES, METERS, Dialect, dialect_named
from flowsift.data.rows import Rows
from flowsift.data.sessions.refine import refine
from flowsift.errors import InputError
from flowsift.io.inputs import Input, open_input
from flowsift.io.storage import Location

SESSION_COLUMNS = (
    *("file", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "first_seen", "last_seen"),
    *("fwd_packets", "bwd_packets", "fwd_bytes", "bwd_bytes"),
    *("server_name", "alpn", "ja4", "community_id"),
)
ONE_PACKET = "one packet, which the original meter discards"
Parts = Sequence[Location]  # the files that carry on a rotated capture
Recordings = Iterable[tuple[Input, Parts]]


def read_capture(
    source: Input,
    config: Config,
    expected: Dialect | None,
    tally: PacketCounts,
    later_parts: Parts = (),
    onlooker: Onlooker | None = None,
) -> Iterator[Rows]:
    """Sessions, or flows as `expected`'s meter computes them if the method reads those."""
    if config.reads != "flows":
        tables = capture_sessions([(source, later_parts)], config, tally, views=True)
        return map(Rows, tables)
    usual = expected or DIALECTS["corrected"]
    dialect = dialect_named(config.data.dialect) if config.data.dialect else usual
    if config.data.allow_other_meter and dialect.meter not in ("corrected", "original"):
        dialect = DIALECTS["corrected"]
    return (
        Rows(_as_read_from_table(table.drop_columns("one_way")), dialect, table["one_way"])
        for table in capture_flows(source, config, dialect, tally, later_parts, onlooker)
    )


def capture_sessions(
    recordings: Recordings, config: Config, tally: PacketCounts, *, views: bool
) -> Iterator[pa.Table]:
    """The sessions of one recording after another. Short ones share tables."""
    tracker = SessionTracker(config.capture, views)
    for source, later_parts in recordings:
        own, tracker.directions = PacketCounts(), Directions()
        for table in tracker.read(_opened(source, later_parts), own):
            yield refine(table, config.refine)
        _account(source, own, tracker.directions, tally)
    for table in tracker.report_waiting():
        yield refine(table, config.refine)


def capture_flows(
    source: Input,
    config: Config,
    dialect: Dialect,
    tally: PacketCounts,
    later_parts: Parts = (),
    onlooker: Onlooker | None = None,
) -> Iterator[pa.Table]:
    from flowsift.capture.flows import read_flows

    if dialect.meter not in ("corrected", "original"):
        raise InputError(
            f"{source.name}: columns from {METERS[dialect.meter]} cannot be computed from a"
            " capture. Set data.allow_other_meter=true to use the corrected meter's in their"
            " place."
        )
    own, directions, parts = PacketCounts(), Directions(), _opened(source, later_parts)
    done, original = 0, dialect.meter == "original"
    for table in read_flows(
        parts,
        config.capture,
        own,
        directions,
        original=original,
        count_padding=dialect.counts_padding,
        onlooker=onlooker,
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


def _account(source: Input, own: PacketCounts, directions: Directions, total: PacketCounts) -> None:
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
