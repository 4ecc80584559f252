"""Reads a capture as rows of CICFlowMeter's features."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.capture import meter as m
from flowsift.capture.directions import Directions
from flowsift.capture.endpoints import endpoint_columns, oriented
from flowsift.capture.packets import Batch, Onlooker, PacketCounts
from flowsift.capture.record import SECOND, TCP, UDP
from flowsift.capture.table import Tracker
from flowsift.compute.arrow import repeated, to_arrow
from flowsift.config import CaptureConfig
from flowsift.io.inputs import Input

# The meter's name for each identifying column of a session.
ENDPOINT_NAMES = {
    "src_ip": "Src IP",
    "src_port": "Src Port",
    "dst_ip": "Dst IP",
    "dst_port": "Dst Port",
    "protocol": "Protocol",
}
_FLAG_BITS = {"FIN": 0, "SYN": 1, "RST": 2, "PSH": 3, "ACK": 4, "URG": 5, "CWR": 7, "ECE": 6}
# The meter never forgets a connection. To bound memory, we do after this much silence.
_OPEN_MEMORY, _ENDED_MEMORY = 3600 * SECOND, 600 * SECOND


def read_flows(
    parts: Iterable[Input],
    config: CaptureConfig,
    tally: PacketCounts,
    directions: Directions,
    *,
    original: bool,
    count_padding: bool,
    onlooker: Onlooker | None = None,
) -> Iterator[pa.Table]:
    """Tables of the corrected meter's columns, `file` and `one_way`, one-packet flows included."""
    return _FlowTracker(config, directions, original, count_padding).read(parts, tally, onlooker)


class _FlowTracker(Tracker[pa.Table]):
    other_protocols = True

    def __init__(
        self, config: CaptureConfig, directions: Directions, original: bool, count_padding: bool
    ) -> None:
        super().__init__(m.FLOW, config.max_open)
        self._original, self._count_padding = original, count_padding
        self._directions = directions
        self._recent = np.zeros(m.RECENT_SHAPE, np.int64)

    def ingest(
        self, batch: Batch, slots: np.ndarray, sides: np.ndarray, tally: PacketCounts
    ) -> None:
        table = self.keys, self.records, self.states, self.deadlines, self.spare
        rules = self._original, self._count_padding
        m.measure(batch.packets, self.serial, slots, sides, table, self._recent, *rules)

    def remembered_until(self, slots: np.ndarray) -> np.ndarray:
        is_open = (self.keys["protocol"][slots] == TCP) & (self.records["stage"][slots] != m.ENDED)
        return self.records["last"][slots] + np.where(is_open, _OPEN_MEMORY, _ENDED_MEMORY)

    def report(self, slots: np.ndarray) -> pa.Table:
        keys, flows = self.keys.take(slots), self.records.take(slots)
        packets = flows["series"][:, m.LENGTH : m.LENGTH + 2, m.COUNT]
        # All the flows of a connection get one file, so that no split by file parts them.
        return (
            flow_table(keys, flows, self._original)
            .add_column(0, "file", self.files(flows["connection"]))
            .append_column("one_way", to_arrow(self._directions.add(packets, flows["replies"])))
        )


def flow_table(keys: np.ndarray, flows: np.ndarray, original: bool) -> pa.Table:
    ends = endpoint_columns(*oriented(keys, flows["source"].astype(np.int64)), keys)
    order = ("src_ip", "dst_ip", "src_port", "dst_port", "protocol")
    parts = [ends[name].cast(pa.string()) for name in order]
    with np.errstate(divide="ignore", invalid="ignore"):
        features = _features(flows, keys["protocol"], original)
    return pa.table(
        {
            "Flow ID": pc.binary_join_element_wise(*parts, repeated("-", len(keys))),
            **{ENDPOINT_NAMES[name]: column for name, column in ends.items()},
            "Timestamp": to_arrow(flows["start"]).view(pa.timestamp("us")),
            **{name: to_arrow(values) for name, values in features.items()},
        }
    )


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.where(bottom > 0, top / bottom, 0.0)


class _Series:
    """Sample statistics of one series of each flow."""

    def __init__(self, sums: np.ndarray) -> None:
        count, total, low, high, first, squares = sums
        self.count, self.total = count.astype(np.int64), total.astype(np.int64)
        self.min, self.max = low.astype(np.int64), high.astype(np.int64)
        self.mean = _ratio(total, count)
        self.deviations = np.maximum(squares - _ratio((total - count * first) ** 2, count), 0)
        self.std = np.sqrt(_ratio(self.deviations, count - 1))

    def columns(self, prefix: str, *statistics: str) -> dict[str, np.ndarray]:
        return {f"{prefix} {name}": getattr(self, name.lower()) for name in statistics}


def _features(flows: np.ndarray, protocol: np.ndarray, original: bool) -> dict[str, np.ndarray]:
    series = [_Series(sums) for sums in np.ascontiguousarray(flows["series"].transpose(1, 2, 0))]
    counts = np.ascontiguousarray(flows["counts"].transpose(1, 2, 0))
    fwd, bwd = series[m.LENGTH], series[m.LENGTH + 1]
    duration = flows["end"] - flows["start"]
    seconds, packets, total = duration / 1e6, fwd.count + bwd.count, fwd.total + bwd.total

    def both(name: str, pair: np.ndarray) -> dict[str, np.ndarray]:
        return {name.format("Fwd"): pair[0], name.format("Bwd"): pair[1]}

    def rate(amount: np.ndarray) -> np.ndarray:
        return amount / seconds if original else np.where(duration != 0, amount / seconds, -1.0)

    def subflow(amount: np.ndarray) -> np.ndarray:
        return amount if original else _ratio(amount, flows["subflows"])

    # The original meter enters the first packet twice in the lengths of all packets.
    twice, first = int(original), flows["first_length"]
    mean = (total + twice * first) / (packets + twice)
    deviations = sum(way.deviations + way.count * (way.mean - mean) ** 2 for way in (fwd, bwd))
    variance = _ratio(deviations + twice * (first - mean) ** 2, packets + twice - 1)
    windows, down_up = counts[m.WINDOW], _ratio(bwd.count, fwd.count)
    if original:
        windows = np.where((protocol == TCP) & (np.stack([fwd.count, bwd.count]) > 0), windows, -1)
    bulks, bulk_bytes = counts[m.BULKS], counts[m.BULK_BYTES]
    bulk = {
        "Bytes/Bulk Avg": _ratio(bulk_bytes, bulks),
        "Packet/Bulk Avg": _ratio(counts[m.BULK_PACKETS], bulks),
        "Bulk Rate Avg": _ratio(bulk_bytes, counts[m.BULK_TIME] / 1e6),
    }
    icmp, spread = flows["icmp"], ("Mean", "Std", "Max", "Min")
    return {
        "Flow Duration": duration,
        "Total Fwd Packet": fwd.count,
        "Total Bwd packets": bwd.count,
        "Total Length of Fwd Packet": fwd.total,
        "Total Length of Bwd Packet": bwd.total,
        **fwd.columns("Fwd Packet Length", "Max", "Min", "Mean", "Std"),
        **bwd.columns("Bwd Packet Length", "Max", "Min", "Mean", "Std"),
        "Flow Bytes/s": rate(total),
        "Flow Packets/s": rate(packets),
        **series[m.FLOW_GAP].columns("Flow IAT", *spread),
        **series[m.GAP].columns("Fwd IAT", "Total", *spread),
        **series[m.GAP + 1].columns("Bwd IAT", "Total", *spread),
        **both("{} PSH Flags", counts[m.PUSHES]),
        **both("{} URG Flags", counts[m.URGENTS]),
        **both("{} RST Flags", counts[m.RESETS]),
        **both("{} Header Length", counts[m.HEADER_BYTES]),
        "Fwd Packets/s": _ratio(fwd.count, seconds),
        "Bwd Packets/s": _ratio(bwd.count, seconds),
        "Packet Length Min": np.minimum(
            np.where(fwd.count, fwd.min, bwd.min), np.where(bwd.count, bwd.min, fwd.min)
        ),
        "Packet Length Max": np.maximum(fwd.max, bwd.max),
        "Packet Length Mean": mean,
        "Packet Length Std": np.sqrt(variance),
        "Packet Length Variance": variance,
        **{f"{name} Flag Count": flows["flags"][:, bit] for name, bit in _FLAG_BITS.items()},
        "Down/Up Ratio": np.floor(down_up) if original else down_up,
        "Average Packet Size": (total + twice * first) / packets,
        "Fwd Segment Size Avg": fwd.mean,
        "Bwd Segment Size Avg": bwd.mean,
        **{f"Fwd {name}": pair[0] for name, pair in bulk.items()},
        **{f"Bwd {name}": pair[1] for name, pair in bulk.items()},
        "Subflow Fwd Packets": subflow(fwd.count),
        "Subflow Fwd Bytes": subflow(fwd.total),
        "Subflow Bwd Packets": subflow(bwd.count),
        "Subflow Bwd Bytes": subflow(bwd.total),
        "FWD Init Win Bytes": windows[0],
        "Bwd Init Win Bytes": windows[1],
        **both("{} Act Data Pkts", counts[m.DATA_PACKETS]),
        **both("{} Seg Size Min", counts[m.HEADER_MIN]),
        **series[m.ACTIVE].columns("Active", *spread),
        **series[m.IDLE].columns("Idle", *spread),
        "ICMP Code": np.where(icmp < 0, -1, icmp & 255),
        "ICMP Type": icmp >> 8,
        **both("{} TCP Retrans. Count", counts[m.RESENT]),
        "Total TCP Retrans. Count": counts[m.RESENT].sum(axis=0),
        "Total Connection Flow Time": np.where(
            np.isin(protocol, (TCP, UDP)), flows["earlier_time"] + duration, 0
        ),
    }
