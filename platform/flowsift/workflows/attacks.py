"""`attacks`: the floods in a capture."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from flowsift.capture.packets import PacketCounts
from flowsift.data.sources import SourceFile, Sources, describe, find_files
from flowsift.errors import InputError
from flowsift.floods.detector import shipped
from flowsift.floods.finder import find_incidents, read_windows
from flowsift.floods.rows import COLUMNS, incident_table
from flowsift.io.inputs import Input, open_input
from flowsift.io.storage import PathLike
from flowsift.io.writers import records
from flowsift.workflows.row_stream import RowStream

if TYPE_CHECKING:
    import pandas as pd

_SUMMED_UP = 20  # incidents, the largest


def attacks(
    captures: Sources, output: PathLike | None = None, *, quiet: Sources | None = None
) -> "pd.DataFrame":
    """A row for each flood, with rules that match it. No rule is applied.

    `quiet` names captures of the same network without an attack, to which the detector is fitted.
    """
    return stream_attacks(captures, quiet).to_frame(output)


def stream_attacks(captures: Sources, quiet: Sources | None) -> RowStream:
    files, quiet_files = _captures(captures), _captures(quiet) if quiet else []
    detector, tally, largest = shipped(), PacketCounts(), list[dict[str, Any]]()
    if quiet:
        read = PacketCounts()
        detector = detector.fitted(
            windows for file in quiet_files for windows in read_windows(_opened(file), read)
        )
        if read.skipped.total() == read.packets:
            raise InputError(f"{describe(quiet)}: {read.why_empty()}")

    def tables() -> Iterator[pa.Table]:
        yield incident_table([])  # so that the columns have their types without any incident
        for file in files:
            for incident in find_incidents(
                _opened(file), tally, detector, read_ahead=bool(file.kind)
            ):
                yield (table := incident_table([incident]))
                largest.extend(records(table))
                largest.sort(key=lambda row: -row["packets"])
                del largest[_SUMMED_UP:]

    def summary() -> dict[str, Any]:
        return {
            "packets": tally.packets,
            "skipped_packets": dict(tally.skipped),
            "largest": sorted(largest, key=lambda row: row["start"]),
        }

    return RowStream(tables(), COLUMNS, summary, [*files, *quiet_files])


def _captures(sources: Sources) -> list[SourceFile]:
    files = find_files(sources)
    for file in files:
        if file.kind not in ("capture", None):
            raise InputError(f"{file.location}: not a capture (pcap, pcapng or snoop)")
    return files


def _opened(file: SourceFile) -> Iterator[Input]:
    for location in file.parts:
        with open_input(location) as source:
            yield source
