"""A log's rows as the original CICFlowMeter would have counted them, as nearly as it tells."""

import numpy as np
import pyarrow as pa

from flowsift.capture.record import ACK, RST, SYN
from flowsift.compute.arrow import to_numpy
from flowsift.data.flows.logs import LogFormat, tcp_flags


def log_measures(table: pa.Table, known: LogFormat) -> dict[str, np.ndarray]:
    packets, sizes = _counts(table, known)
    own, every = tcp_flags(table, known)
    # Zeek gives a row to each packet that it cannot check. Each is an attempt, as a SYN is.
    is_flagless = (every == 0) & (packets[1] == 0) & (known.name == "Zeek")
    has_syn, has_ack = (own & SYN > 0) | is_flagless, own & ACK > 0
    is_completed = has_syn & has_ack & (packets[0] + (packets[1] > 0) > 2)
    after_ip = np.maximum(sizes - (20 + known.link_bytes) * packets, 0)
    tcp_header = np.where(after_ip[0] <= 26 * packets[0], 20, 40)  # Ethernet pads 20 to 26
    headers = np.where(every > 0, np.where(has_syn, tcp_header, 20), 8)
    payloads = np.maximum(after_ip - headers * packets, 0)
    return {
        "Flow Duration": _numbers(table, known.duration, 1e6 * known.duration_unit_s),
        "Total Fwd Packet": packets[0],
        "Total Bwd packets": packets[1],
        "Total Length of Fwd Packet": payloads[0],
        "Total Length of Bwd Packet": payloads[1],
        "SYN Flag Count": np.where(is_completed, 1, has_syn * packets[0]),
        "ACK Flag Count": has_ack & ~is_completed,
        "RST Flag Count": every & RST,
        "Fwd Seg Size Min": tcp_header,
        "flagless": is_flagless,
    }


def _counts(table: pa.Table, known: LogFormat) -> tuple[np.ndarray, np.ndarray]:
    """Packets and bytes, each from the source and then from the destination."""
    packets = np.array([_numbers(table, name) for name in known.packets])
    sizes = np.array([_numbers(table, name) for name in known.bytes])
    if known.name == "Argus":  # which gives totals, and may lack the source's packets
        shared = np.rint(packets[1] * (sizes[0] / np.maximum(sizes[1], 1)))
        packets[0] = np.where(packets[0] > 0, packets[0], shared)
        for each in (packets, sizes):
            each[1] = np.maximum(each[1] - each[0], 0)
    packets[0] |= ~packets.any(axis=0)  # Zeek counts no packet whose checksum is wrong
    return packets, sizes


def _numbers(table: pa.Table, name: str, factor: float = 1) -> np.ndarray:
    if name not in table.column_names or table[name].type != pa.float32():
        return np.zeros(len(table), np.int64)
    return (np.nan_to_num(to_numpy(table[name])).clip(0, 1e12) * factor).clip(0, 1e12).astype(int)
