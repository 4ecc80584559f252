"""`sessions` and `flows`: what is in a capture."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from flowsift.capture.packets import PacketCounts
from flowsift.compute.arrow import repeated, to_arrow, to_numpy
from flowsift.compute.threads import prefetched
from flowsift.config import ConfigSource, Overrides, as_mapping, load_config
from flowsift.config_scope import check_scope
from flowsift.data.flows.dialects import DIALECTS, FEATURES, IDENTIFIERS, Dialect, dialect_named
from flowsift.data.readers.captures import (
    ONE_PACKET,
    SESSION_COLUMNS,
    Recordings,
    capture_flows,
    capture_sessions,
)
from flowsift.data.readers.files import opened
from flowsift.data.sources import Sources, find_files
from flowsift.io.storage import PathLike
from flowsift.workflows.row_stream import RowStream

if TYPE_CHECKING:
    import pandas as pd


def sessions(
    captures: Sources,
    output: PathLike | None = None,
    *,
    config: ConfigSource = None,
    settings: Overrides = (),
) -> "pd.DataFrame":
    """Each two-way TCP or UDP session, with why refinement would drop it."""
    return stream_sessions(captures, config, settings).to_frame(output)


def flows(
    captures: Sources,
    output: PathLike | None = None,
    *,
    config: ConfigSource = None,
    settings: Overrides = (),
) -> "pd.DataFrame":
    """CICFlowMeter's features, as the corrected meter computes them or as `data.dialect` says."""
    return stream_flows(captures, config, settings).to_frame(output)


def stream_sessions(captures: Sources, config: ConfigSource, settings: Overrides) -> RowStream:
    chosen = load_config(config, settings)
    check_scope(as_mapping(settings), chosen, "sessions")

    def read(recordings: Recordings, tally: PacketCounts) -> Iterator[pa.Table]:
        return capture_sessions(recordings, chosen, tally, views=False)

    return _stream(captures, read, [*SESSION_COLUMNS, "dropped"])


def stream_flows(captures: Sources, config: ConfigSource, settings: Overrides) -> RowStream:
    chosen = load_config(config, settings)
    check_scope(as_mapping(settings), chosen, "flows")
    dialect = dialect_named(chosen.data.dialect or "corrected")
    # Today's corrected meter stands in for its 2021 version, whose few differences are not kept.
    dialect = DIALECTS["corrected"] if dialect.meter == "corrected" else dialect

    def read(recordings: Recordings, tally: PacketCounts) -> Iterator[pa.Table]:
        return (
            _as_written_by(dialect, table, tally)
            for source, later_parts in recordings
            for table in capture_flows(source, chosen, dialect, tally, later_parts)
        )

    return _stream(captures, read, [*IDENTIFIERS, *dialect.spellings.values(), "Label"])


def _as_written_by(dialect: Dialect, table: pa.Table, tally: PacketCounts) -> pa.Table:
    if dialect.meter == "original":
        lone = to_numpy(table["Total Fwd Packet"]) + to_numpy(table["Total Bwd packets"]) == 1
        tally.skip(ONE_PACKET, int(lone.sum()))
        table = table.filter(to_arrow(~lone))
    present = set(FEATURES)
    headings = [
        name for name in table.column_names if name in present and name in dialect.spellings
    ]
    columns = {name: table[name] for name in IDENTIFIERS} | {
        dialect.spellings[name]: table[dialect.meaning(name)] for name in headings
    }
    return pa.table(columns | {"Label": repeated("NeedManualLabel", len(table))})


def _stream(
    captures: Sources,
    read: Callable[[Recordings, PacketCounts], Iterator[pa.Table]],
    columns: list[str],
) -> RowStream:
    files, tally = find_files(captures), PacketCounts()
    tables = read(opened(files), tally)

    def summary() -> dict[str, Any]:
        return {"packets": tally.packets, "skipped_packets": dict(tally.skipped)}

    are_files = all(file.kind for file in files)
    return RowStream(prefetched(tables) if are_files else tables, columns, summary, files)
