"""Finds floods in flow tables and logs, from a few packets that stand in for each row."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from flowsift.capture.packets import BATCH_PACKETS, Batch
from flowsift.capture.record import SECOND, TCP, UDP
from flowsift.capture.targets import records as r
from flowsift.data.targets.replay import Replay, turned
from flowsift.floods.detector import Judge
from flowsift.floods.finder import Finder
from flowsift.floods.incident import QUIET, Incident
from flowsift.floods.rules import matching, within

_ROUNDING = 1000  # of a flow's times, in nanoseconds
_UNFRAGMENTED = 1200


def incidents_among(flows: np.ndarray, replay: Replay, judge: Judge) -> list[Incident]:
    """Their counts are those of the packets that stand in."""
    if not len(flows):
        return []
    finder, found, packets = Finder(judge), [], replay.packets(flows)[0]
    for start in range(0, len(packets), BATCH_PACKETS):
        found += finder.push(Batch("", np.zeros(0, np.uint8), packets[start:][:BATCH_PACKETS]))
    return found + finder.close()


def find_table_incidents(file: str, blocks: Iterable[np.ndarray], judge: Judge) -> list[Incident]:
    """With the rows' own counts. An incident that spans blocks is given once."""
    replay, found = Replay(), list[Incident]()
    for flows in blocks:
        for incident in incidents_among(flows, replay, judge):
            if len(own := flows_in(incident, flows)):
                found.append(replace(_counted(incident, own), file=file))
    merged: list[Incident] = []
    for incident in sorted(found, key=lambda each: (str(each.target), each.start)):
        if (
            merged
            and merged[-1].target == incident.target
            and incident.start < merged[-1].end + QUIET
        ):
            incident = _joined(merged.pop(), incident)
        merged.append(incident)
    return sorted(merged, key=lambda each: each.start)


def flows_in(incident: Incident, flows: np.ndarray) -> np.ndarray:
    starts, ends = flows["time"] - _ROUNDING, flows["time"] + flows["duration"] + _ROUNDING
    own = flows[(starts <= incident.end) & (ends >= incident.start)]
    # A meter may take the target for the source of a connection that never came about.
    both = np.concatenate([own, turned(own[(own["protocol"] == TCP) & ~own["is_completed"]])])
    both = both[within(both["dst"], incident.target)]
    return both[_is_part_of(incident, both)]


def _counted(incident: Incident, flows: np.ndarray) -> Incident:
    packets = flows["packets"][:, 0]
    headers = flows["header"].astype(np.int64) + (20 if incident.target.version == 4 else 40)
    sizes = flows["bytes"][:, 0] + headers * packets
    if flows["is_flagless"].mean() > 0.5:  # so the flags that stood in are a guess
        rules = [replace(rule, flags=(), sizes=None) for rule in incident.rules]
        incident = replace(incident, vector="tcp-flood", rules=rules)
    return replace(
        incident,
        packets=int(packets.sum()),
        bytes=int(sizes.sum()),
        peak_pps=_busiest_second(flows, packets),
        peak_bps=_busiest_second(flows, 8 * sizes),
    )


def _busiest_second(flows: np.ndarray, amounts: np.ndarray) -> int:
    """Each flow's amount is spread evenly over the seconds that it touches."""
    first, after = flows["time"] // SECOND, (flows["time"] + flows["duration"]) // SECOND + 1
    rates, index = amounts / (after - first), np.unique(np.r_[first, after], return_inverse=True)[1]
    return round(np.bincount(index, np.r_[rates, -rates]).cumsum().max())


def _joined(one: Incident, two: Incident) -> Incident:
    largest = {
        name: max(getattr(one, name), getattr(two, name))
        for name in ("end", "peak_pps", "peak_bps", "sources", "confidence")
    }
    return replace(
        max(one, two, key=lambda each: each.packets),
        start=one.start,
        detected=min(one.detected, two.detected),
        packets=one.packets + two.packets,
        bytes=one.bytes + two.bytes,
        **largest,
    )


def _is_part_of(incident: Incident, flows: np.ndarray) -> np.ndarray:
    """Its rules, as far as a flow shows what they ask of a packet."""
    packets = np.zeros(len(flows), r.SEEN)
    for name in ("src", "src_port", "dst_port", "protocol"):
        packets[name] = flows[name]
    size = flows["bytes"][:, 0] // np.maximum(flows["packets"][:, 0], 1)
    packets["size"] = size.clip(0, 65_000) + (28 if incident.target.version == 4 else 48)
    rules = [
        replace(rule, flags=(), sizes=None)
        if rule.protocol != UDP or not rule.sizes or rule.sizes[1] > _UNFRAGMENTED
        else rule
        for rule in incident.rules
    ]
    is_part = matching(rules, packets)
    packets["kind"] = r.LATER_FRAGMENT * ((flows["dst_port"] == 0) | (size > _UNFRAGMENTED))
    is_part |= matching([rule for rule in rules if rule.fragments], packets)
    is_conversation = flows["is_completed"] & (flows["bytes"] > 0).any(axis=1)
    return is_part if incident.has_connections else is_part & ~is_conversation
