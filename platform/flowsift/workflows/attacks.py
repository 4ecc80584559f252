"""`attacks`: the floods in a capture, a flow table or a log."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from flowsift.capture.packets import PacketCounts
from flowsift.data.sources import SourceFile, Sources, describe, find_files
from flowsift.errors import InputError
from flowsift.floods.detector import Judge, shipped
from flowsift.floods.finder import read_windows
from flowsift.floods.incident import Incident
from flowsift.floods.inputs import incidents_in
from flowsift.floods.rows import COLUMNS, incident_table
from flowsift.io.inputs import Input, open_input
from flowsift.io.storage import PathLike
from flowsift.io.writers import records
from flowsift.workflows.row_stream import RowStream

if TYPE_CHECKING:
    import pandas as pd

_SUMMED_UP = 20  # incidents, the largest


def attacks(
    captures: Sources,
    output: PathLike | None = None,
    *,
    quiet: Sources | None = None,
    sampling: int = 1,
) -> "pd.DataFrame":
    """A row for each flood, with rules that match it. No rule is applied.

    `quiet` names captures of the same network without an attack, to which the detector is fitted.
    `sampling` says that the input holds one packet in so many.
    """
    return stream_attacks(captures, quiet, sampling).to_frame(output)


def stream_attacks(captures: Sources, quiet: Sources | None, sampling: int = 1) -> RowStream:
    if sampling < 1:
        raise InputError(f"sampling is one packet in so many, and cannot be {sampling}")
    files, quiet_files = find_files(captures), _captures(quiet) if quiet else []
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
            for incident in _found_in(file, tally, detector):
                yield (table := incident_table([_scaled(incident, sampling)]))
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


def _found_in(file: SourceFile, tally: PacketCounts, judge: Judge) -> Iterator[Incident]:
    if file.kind not in ("capture", "table", None):
        raise InputError(f"{file.location}: not a capture, a flow table or a log")
    return incidents_in(_opened(file), tally, judge, read_ahead=bool(file.kind))


def _scaled(incident: Incident, sampling: int) -> Incident:
    names = "packets", "bytes", "peak_pps", "peak_bps"
    return replace(incident, **{name: getattr(incident, name) * sampling for name in names})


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
