"""Large inputs made from the public data, for timing only."""

import struct

import dpkt
import numpy as np
import pandas as pd

from common import DATA, SCRATCH, captures

_REPLAY_S = 60


def replayed(packets):
    """Real Ethernet and IPv4 packets, replayed every minute with other addresses."""
    file = SCRATCH / f"replayed-{packets}.pcap"
    if file.exists():
        return file
    frames = []
    for archive in ("iot-sentinel/iot-sentinel", "but-android/android81", "ndpi/ndpi"):
        for number, path in enumerate(sorted(captures(archive).rglob("*.pcap"))):
            with path.open("rb") as stream:
                reader = dpkt.pcap.UniversalReader(stream)
                own = [(float(at), frame) for at, frame in reader if frame[12:14] == b"\x08\0"]
            if own and reader.datalink() == 1:
                first, span = own[0][0], max(own[-1][0] - own[0][0], _REPLAY_S / 2)
                for at, frame in own:  # each file gets addresses of its own too
                    moved = bytearray(frame.ljust(34, b"\0"))
                    moved[27] ^= number & 255
                    moved[31] ^= number & 255
                    frames.append(
                        (number % 30 + min(max((at - first) / span, 0), 0.999) * 30, moved)
                    )
    frames.sort(key=lambda entry: entry[0])
    records = [
        struct.pack("<4I", 0, int(at % 1 * 1e6), len(frame), len(frame)) + frame
        for at, frame in frames
    ]
    ends = np.cumsum([len(record) for record in records])
    starts, seconds = np.r_[0, ends[:-1]], np.array([int(at) for at, _ in frames])
    with file.open("wb") as out:
        out.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 262144, 1))
        original = np.frombuffer(b"".join(records), np.uint8)
        for replay, done in enumerate(range(0, packets, len(records))):
            data = original.copy()
            times = (1_700_000_000 + replay * _REPLAY_S + seconds).astype("<u4")
            data[starts[:, None] + np.arange(4)] = times.view(np.uint8).reshape(-1, 4)
            data[starts[:, None] + 16 + [28, 32]] ^= replay & 255
            out.write(data[: ends[min(packets - done, len(records)) - 1]])
    return file


def synthetic(packets, *, one_flow):
    """UDP packets of 100 bytes, a microsecond apart: each from a new source, or all from one."""
    file = SCRATCH / f"{'flow' if one_flow else 'flood'}-{packets}.pcap"
    if not file.exists():
        head = struct.pack(
            ">BBHHHBBHIIHHHH", 0x45, 0, 128, 0, 0, 64, 17, 0, 1 << 28, 1, 5000, 80, 108, 0
        )
        record = np.frombuffer(struct.pack("<4I", 0, 0, 128, 128) + head + bytes(100), np.uint8)
        rows, numbers = np.tile(record, (packets, 1)), np.arange(packets)
        rows[:, :8] = np.c_[divmod(numbers + 17 * 10**14, 10**6)].astype("<u4").view(np.uint8)
        if not one_flow:
            rows[:, 28:32] = (numbers[:, None] + (1 << 28)).astype(">u4").view(np.uint8)
        file.write_bytes(
            struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 262144, 101) + rows.tobytes()
        )
    return file


def corrected_flows(*labels):
    """Both draws of the corrected CICIDS2017, or those labels of them."""
    files = sorted((DATA / "flows/cicids2017-improved").rglob("*.csv.xz"))
    return [file for file in files if not labels or file.name.rpartition("_")[0] in labels]


def paper_sized(rows=225_709):
    """DDoS and benign rows in the published 78 columns, drawn again with a little noise."""
    file = SCRATCH / f"resampled-{rows}.csv"
    if not file.exists():
        from flowsift.data.flows.dialects import DIALECTS

        dialect, random = DIALECTS["cicids2017"], np.random.default_rng(0)
        real = pd.concat(map(pd.read_csv, corrected_flows("BENIGN", "DDoS")))
        real = real.sample(rows, replace=True, random_state=0, ignore_index=True)
        table = pd.DataFrame(
            {text: real[dialect.meaning(name)] for name, text in dialect.spellings.items()}
        )
        timing = [name for name in table if "IAT" in name or "Duration" in name]
        table[timing] = (table[timing] * random.uniform(0.9, 1.1, (rows, len(timing)))).round()
        extra = {
            "Destination Port": real["Dst Port"],
            "Fwd Header Length.1": real["Fwd Header Length"],
        }
        table.assign(**extra, Label=real["Label"]).to_csv(file, index=False, float_format="%.9g")
    return file


def july_captures():
    """`fgnet`'s July as packet headers: a folder of its 2,731 captures, and all in one file."""
    folder, file = SCRATCH / "july-captures", SCRATCH / "july.pcap"
    if file.exists():
        return folder, file
    everything, table = [], pd.read_parquet(DATA / "captures/fgnet/july.parquet")
    for client, ((label, _), rows) in enumerate(table.groupby(["label", "capture"])):
        packets = sorted(
            packet
            for port, row in enumerate(rows.itertuples(), 20000)
            for packet in _tcp_headers(client, port, row)
        )
        (folder / label).mkdir(parents=True, exist_ok=True)
        _write_pcap(folder / label / f"{client}.pcap", packets)
        everything += packets
    _write_pcap(file, sorted(everything))
    return folder, file


def _tcp_headers(client, port, row):
    ends, sent = (((10 << 24) + client, port), (0xC0000201, 443)), [0, 0]
    times = row.start + np.cumsum([0, *row.gaps_us]) / 1e6
    for at, size in zip(times.tolist(), [0, *row.sizes.tolist()], strict=True):
        side, length = int(size < 0), min(abs(size), 65000)
        (src, src_port), (dst, dst_port) = ends[side], ends[1 - side]
        record = struct.pack("<4I", int(at), int(at % 1 * 1e6), 40, 40 + length)
        ip = struct.pack(">HHIBBHII", 0x4500, 40 + length, 0, 64, 6, 0, src, dst)
        flags = 0x5018 if size else 0x5002
        yield (
            at,
            record
            + ip
            + struct.pack(">HHIIH6x", src_port, dst_port, sent[side], sent[1 - side], flags),
        )
        sent[side] += length or 1


def _write_pcap(file, packets):
    header = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 262144, 101)
    file.write_bytes(header + b"".join(record for _, record in packets))
