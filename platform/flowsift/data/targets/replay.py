"""Stands a few packets in for each row of a flow table, so that targets can be watched in it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

from flowsift.capture.endpoints import address_bytes
from flowsift.capture.record import ACK, FIN, OTHER_PROTOCOL, PACKET, RST, SECOND, SYN, TCP, UDP
from flowsift.compute.arrow import factorize, to_numpy
from flowsift.data.flows.cells import whole_number
from flowsift.data.flows.logs import log_format
from flowsift.data.rows import Rows
from flowsift.data.targets.log_measures import log_measures
from flowsift.data.times import start_times
from flowsift.errors import InputError

BLOCK_ROWS = 1 << 17  # put in time order at once; a meter writes flows as they end
_LEAD_IN, _LEAD_IN_PACKETS = 150 * SECOND, 1 << 17  # of a block, from the one before
_ROUND_TRIP = SECOND // 50
_MANY_SYNS, _MORE_SYNS = 16, 1 << 18  # in one flow; and at most, for all of a block
_LATEST_S = 2**32

# The columns that are read, beside the identifiers.
MEASURES = (
    *("Flow Duration", "Total Fwd Packet", "Total Bwd packets", "Fwd Seg Size Min"),
    *("Total Length of Fwd Packet", "Total Length of Bwd Packet"),
    *("SYN Flag Count", "ACK Flag Count", "RST Flag Count"),
)
_NEEDED = {"Total Fwd Packet", "Total Bwd packets", "SYN Flag Count", "Dst Port", "Protocol"}
FLOW = np.dtype(
    [
        *((name, "i8") for name in ("row", "time", "duration")),
        *((name, "i8", 2) for name in ("src", "dst", "packets", "bytes")),  # forward, backward
        *((name, "u2") for name in ("src_port", "dst_port")),
        *((name, "u1") for name in ("protocol", "flags", "header")),  # of its first packet
        *((name, "?") for name in ("is_completed", "is_reset", "is_flagless")),
    ]
)


def has_endpoints(rows: Rows) -> bool:
    return rows.dialect is not None and {"Src IP", "Dst IP"} <= set(rows.table.column_names)


def has_measures(rows: Rows) -> bool:
    """Whether the rows count packets and flags, as CICFlowMeter or a log does."""
    names = set(rows.table.column_names)
    return names >= _NEEDED or log_format(names) is not None


def blocks(batches: Iterable[Rows], is_piped: bool) -> Iterator[Rows]:
    """One file's rows in large blocks, unless somebody may be waiting for them."""
    waiting: list[Rows] = []
    for rows in batches:
        waiting.append(rows)
        held = sum(len(each.table) for each in waiting)
        if is_piped or held >= BLOCK_ROWS or not has_endpoints(rows):
            yield Rows.concatenate(waiting) if len(waiting) > 1 else rows
            waiting = []
    if waiting:
        yield Rows.concatenate(waiting)


def flows_of(rows: Rows) -> np.ndarray:
    """Those rows as `FLOW` that have addresses, and a time to the second or better."""
    table, flows = rows.table, np.zeros(len(rows.table), FLOW)
    if not has_endpoints(rows) or not len(table):
        return flows[:0]

    known = log_format(table.column_names)
    of_log = log_measures(table, known) if known else {}

    def number(name: str, otherwise: int = 0) -> np.ndarray:
        if name in of_log:
            return of_log[name]
        if name not in table.column_names or table[name].type == pa.null():
            return np.full(len(table), otherwise)
        if table[name].type == pa.float32():
            return np.nan_to_num(to_numpy(table[name])).clip(0, 1e12).astype(np.int64)
        written, index = factorize(table[name])
        return np.array([whole_number(text) or 0 for text in written])[index]

    # The two directions of a log's conversation may be rows of their own, and stay together.
    ports = number("Src Port") + number("Dst Port")
    places = to_numpy(table["row"])
    seconds = _seconds(table, ports + places % 1000 / 1e6 if known else places)
    is_usable = (seconds >= 0) & (seconds < _LATEST_S)
    flows["row"] = np.arange(len(table))
    flows["time"] = np.rint(np.where(is_usable, seconds, 0) * 1e6).astype(np.int64) * 1000
    for end, title in (("src", "Src"), ("dst", "Dst")):
        flows[end], is_address = _addresses(table[f"{title} IP"])
        flows[f"{end}_port"], is_usable = number(f"{title} Port"), is_usable & is_address
    flows["protocol"], flows["duration"] = number("Protocol", UDP), number("Flow Duration") * 1000
    sent, received = number("Total Fwd Packet", 1), number("Total Bwd packets")
    flows["packets"] = np.c_[sent, received]
    flows["bytes"] = np.c_[
        number("Total Length of Fwd Packet"), number("Total Length of Bwd Packet")
    ]
    syns, is_tcp = number("SYN Flag Count"), flows["protocol"] == TCP
    # The original meter shows the first packet's flags alone. The corrected one shows them all,
    # and takes the sender of a SYN-ACK for the destination.
    is_original = bool(known or (rows.dialect and rows.dialect.meter == "original"))
    is_answer = number("ACK Flag Count") > 0 if is_original else sent == 0
    flows["flags"] = is_tcp * np.where(syns > 0, SYN | ACK * is_answer, ACK)
    flows["is_completed"] = is_tcp & (flows["packets"].max(axis=1) >= 3) & (syns < sent + received)
    flows["is_completed"] &= (syns < sent) | (sent == 0)
    flows["is_flagless"] = is_tcp & (number("flagless") > 0)
    flows["is_reset"] = (number("RST Flag Count") > 0) & (syns < 2)
    is_bare = (number("Fwd Seg Size Min") == 20) & ~flows["is_completed"]
    flows["header"] = np.where(is_tcp, np.where(is_bare | (syns == 0), 20, 40), 8)
    flows[sent == 0] = turned(flows[sent == 0])
    return flows[is_usable]


def turned(flows: np.ndarray) -> np.ndarray:
    other = flows.copy()
    for one, two in (("src", "dst"), ("src_port", "dst_port")):
        other[one], other[two] = flows[two], flows[one]
    other["packets"], other["bytes"] = flows["packets"][:, ::-1], flows["bytes"][:, ::-1]
    return other


class Replay:
    """Gives each block's packets in time order, after the last ones of the block before."""

    def __init__(self) -> None:
        self._earlier = np.zeros(0, PACKET)

    def packets(self, flows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The packets, and for each the row that it opens, or -1."""
        parts = [*_packets(flows), _repeated_syns(flows), self._earlier]
        packets = np.concatenate([part.view(np.uint8) for part in parts]).view(PACKET)
        opens = np.pad(flows["row"], (0, len(packets) - len(flows)), constant_values=-1)
        order = np.argsort(packets["time"], kind="stable")
        packets = packets.take(order)
        if len(flows):
            first = np.searchsorted(packets["time"], flows["time"].max() - _LEAD_IN)
            self._earlier = packets[first:][-_LEAD_IN_PACKETS:].copy()
        return packets, opens[order]


def _packets(flows: np.ndarray) -> Iterator[np.ndarray]:
    """Up to four packets of each flow and two replies, every flow's first packet first."""
    sent, received = flows["packets"].T
    is_real, step = flows["is_completed"], np.minimum(flows["duration"] // 8, _ROUND_TRIP) + 1
    size, reply_size = (flows["bytes"] // np.maximum(flows["packets"], 1)).T
    is_tcp, has_opening = np.equal(flows["protocol"], TCP), flows["flags"] & SYN > 0
    later = np.where(is_real, ACK, flows["flags"])
    is_short = flows["duration"] < SECOND
    answer = is_tcp * np.where(flows["is_reset"] & ~is_real, RST, flows["flags"] | ACK)
    request = np.where(is_real & has_opening, flows["bytes"][:, 0], size)
    for turn, (happens, is_reply, flags, length) in enumerate(
        (
            (np.ones(len(flows), bool), False, flows["flags"], size * ~(is_real & has_opening)),
            (received > 0, True, answer, reply_size * ~is_tcp),
            (sent > 1, False, later, size * ~is_tcp),
            (sent > 2, False, later, request),
            ((received > 1) & (reply_size > 0), True, is_tcp * ACK, reply_size),
            (sent > 3, False, later | FIN * (is_real & is_short), size * ~is_tcp),
        )
    ):
        own, made = flows[happens], np.zeros(int(happens.sum()), PACKET)
        for one, two in (("src", "dst"), ("src_port", "dst_port")):
            made[one], made[two] = (own[two], own[one]) if is_reply else (own[one], own[two])
        made["time"] = own["time"] + np.maximum(turn * step[happens], own["duration"] * (turn == 5))
        made["protocol"], made["flags"] = own["protocol"], flags[happens]
        made["size"], made["seq"] = length[happens].clip(0, 65_000), turn * is_real[happens]
        made["header"] = own["header"]
        made["status"] = OTHER_PROTOCOL * ~np.isin(own["protocol"], (TCP, UDP))
        yield made


def _repeated_syns(flows: np.ndarray) -> np.ndarray:
    """More of the packets of flows that hold many SYNs and nothing else, at their own pace."""
    own = flows[
        (flows["flags"] == SYN) & ~flows["is_completed"] & (flows["packets"][:, 0] > _MANY_SYNS)
    ]
    counts = np.minimum(own["packets"][:, 0] - 4, min(_MORE_SYNS // max(len(own), 1), 2048))
    turns = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts) + 1
    more = np.repeat(own, counts)
    more["time"] += more["duration"] // more["packets"][:, 0] * turns
    return next(_packets(more))


def _seconds(table: pa.Table, turns: np.ndarray) -> np.ndarray:
    seconds = np.full(len(table), np.nan)
    try:  # without pandas, which takes longer to import than a small file does to classify
        seconds = to_numpy(table["Timestamp"].cast(pa.timestamp("us")).cast(pa.int64())) / 1e6
    except (KeyError, pa.ArrowException):
        with suppress(InputError, TypeError):
            seconds = start_times(table, "").astype(np.float64)
    known = seconds[np.isfinite(seconds)]
    if len(known) > 1 and not (known % 60).any():
        return seconds * np.nan
    if not (known % 1).any():  # rows that share a second are spread over it
        return seconds + turns * 0.6180339887 % 1
    return seconds


def _addresses(column: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    def packed(text: object) -> bytes:
        try:
            return address_bytes(str(text))
        except (OSError, ValueError):
            return bytes(16)

    written, index = factorize(column)
    halves = np.frombuffer(b"".join(map(packed, written)), ">i8").reshape(-1, 2).astype(np.int64)
    return halves[index], (halves[:, 0] | halves[:, 1])[index] != 0
