"""The floods of a capture, a flow table or a log, whichever the bytes turn out to be."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from flowsift.capture.containers import is_capture
from flowsift.capture.packets import PacketCounts
from flowsift.config import DataConfig
from flowsift.data.readers.tables import read_table
from flowsift.data.targets.replay import blocks, flows_of, has_measures
from flowsift.errors import InputError
from flowsift.floods.detector import Judge
from flowsift.floods.finder import find_incidents
from flowsift.floods.incident import Incident
from flowsift.floods.tables import find_table_incidents
from flowsift.io.inputs import Input


def incidents_in(
    parts: Iterable[Input], tally: PacketCounts, judge: Judge, *, read_ahead: bool = False
) -> Iterator[Incident]:
    rest = iter(parts)
    source = next(rest)
    if is_capture(source.head()):
        yield from find_incidents(chain([source], rest), tally, judge, read_ahead=read_ahead)
    else:
        yield from find_table_incidents(source.name, _flows(source, tally), judge)


def _flows(source: Input, tally: PacketCounts) -> Iterator[np.ndarray]:
    for rows in blocks(read_table(source, DataConfig()), is_piped=False):
        flows = flows_of(rows)
        if not has_measures(rows) or not len(flows):
            raise InputError(
                f"{source.name}: to find floods, rows need addresses, times to the second, and"
                " counts of packets as CICFlowMeter or a known log writes them"
            )
        tally.packets += int(flows["packets"].sum())
        yield flows
