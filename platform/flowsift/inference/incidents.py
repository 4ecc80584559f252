"""Adds what no single flow shows: its target's load, and the incident that it is part of."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.capture.packets import BATCH_PACKETS, Batch, Onlooker
from flowsift.capture.record import TCP, UDP
from flowsift.capture.targets import records as r
from flowsift.compute.arrow import factorize, pick, repeated, to_arrow, to_numpy
from flowsift.data.rows import Rows
from flowsift.data.sources import Kind
from flowsift.data.targets.columns import with_target_columns
from flowsift.data.targets.replay import Replay, blocks, flows_of, turned
from flowsift.floods.detector import shipped
from flowsift.floods.finder import Finder
from flowsift.floods.incident import Incident
from flowsift.floods.rules import matching, within
from flowsift.models.base import Model

VECTOR, CONFIDENCE = "Incident vector", "Incident confidence"  # no table's column gets such a name
_NEEDED = {"Total Fwd Packet", "Total Bwd packets", "SYN Flag Count", "Dst Port", "Protocol"}
_REMEMBERED = 1024  # incidents that have ended, for their flows that have not
_ROUNDING = 1000  # of a flow's times, in nanoseconds
_FLOOD = re.compile("(?i)dos|flood")  # in a class's name
_UNFRAGMENTED = 1200


def in_context(
    model: Model, read: Callable[[Onlooker | None], Iterable[Rows]], kind: Kind | None = "table"
) -> Iterator[Rows]:
    """One file's rows, for `Classifier`. `read` shows a capture's packets as it goes."""
    # A data set keeps its rows' target features, but not the rows that had no label.
    if model.schema.kind != "flows" or kind == "dataset":
        return iter(read(None))
    batches = _marked(read, kind is None) if model.benign else read(None)
    return with_target_columns(batches, model.config.data, kind is None)


def _marked(read: Callable[[Onlooker], Iterable[Rows]], is_piped: bool) -> Iterator[Rows]:
    finder, ended = Finder(shipped()), deque[Incident](maxlen=_REMEMBERED)
    batches = iter(read(lambda batch: ended.extend(finder.push(batch))))
    if (first := next(batches, None)) is None:
        return
    batches = chain([first], batches)
    if first.one_way is not None:  # a flow gets its row only after all its packets were seen
        for rows in batches:
            incidents = [*ended, *finder.so_far()]
            yield _mark(rows, flows_of(rows if incidents else rows[:0]), incidents)
    elif set(first.table.column_names) >= _NEEDED:
        replay = Replay()
        for rows in blocks(batches, is_piped):
            flows = flows_of(rows)
            yield _mark(rows, flows, _incidents_of(replay.packets(flows)[0]) if len(flows) else [])
    else:
        yield from batches


def _incidents_of(packets: np.ndarray) -> list[Incident]:
    finder, found = Finder(shipped()), []
    for start in range(0, len(packets), BATCH_PACKETS):
        found += finder.push(Batch("", np.zeros(0, np.uint8), packets[start:][:BATCH_PACKETS]))
    return found + finder.close()


def _mark(rows: Rows, flows: np.ndarray, incidents: list[Incident]) -> Rows:
    number = np.zeros(len(rows.table), np.int32)
    starts, ends = flows["time"] - _ROUNDING, flows["time"] + flows["duration"] + _ROUNDING
    for place, incident in enumerate(incidents, 1):
        own = flows[(starts <= incident.end) & (ends >= incident.start)]
        # A meter may take the target for the source of a connection that never came about.
        for some in (own, turned(own[(own["protocol"] == TCP) & ~own["is_completed"]])):
            some = some[within(some["dst"], incident.target)]
            number[some["row"][_is_part_of(incident, some)]] = place
    confidences = np.array([0, *(incident.confidence for incident in incidents)])
    vectors = pick(["", *(incident.vector for incident in incidents)], number)
    table = rows.table.append_column(VECTOR, vectors)
    return replace(rows, table=table.append_column(CONFIDENCE, to_arrow(confidences[number])))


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


def overruled(model: Model, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """The labelled columns, in which every flow of an incident is an attack."""
    columns, labels = dict(columns), columns["label"]
    vectors, confidence = columns.pop(VECTOR, None), columns.pop(CONFIDENCE, None)
    if vectors is None:
        return columns | {"incident": repeated("", len(labels))} if model.benign else columns
    (names, name_of), (found, found_of) = factorize(labels), factorize(vectors)
    is_innocent = np.isin(names, ["", str(model.benign)])[name_of] | to_numpy(columns["unknown"])
    is_wrong = to_arrow(is_innocent & (np.array(found) != "")[found_of])
    attacks = [name for name in model.classes if name != model.benign]
    fitting = [name for name in attacks if len(attacks) == 1 or name.casefold() == "ddos"]
    is_borne_out = np.array([name in attacks and bool(_FLOOD.search(name)) for name in names], bool)
    guessed = pc.if_else(to_arrow(is_borne_out[name_of]), labels, vectors)
    right = {
        "label": repeated(fitting[0], len(labels)) if fitting else guessed,
        "confidence": confidence,
        "unknown": to_arrow(np.zeros(len(labels), bool)),
        "reason": repeated("", len(labels)),
    }
    changed = {name: pc.if_else(is_wrong, value, columns[name]) for name, value in right.items()}
    return columns | changed | {"incident": vectors}
