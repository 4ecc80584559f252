"""Builds packets and capture files, byte by byte."""

import ipaddress
import ssl
import struct

import pyarrow as pa

from flowsift.capture.packets import PacketCounts
from flowsift.config import load_config
from flowsift.data.readers.captures import capture_sessions
from flowsift.io.inputs import Input

FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
CLIENT, SERVER = "10.0.0.1", "192.0.2.7"
START = 1_700_000_000
MACS = bytes(range(2, 14))
PROXY_HEADERS = (
    b"PROXY TCP4 192.0.2.1 192.0.2.2 52176 443\r\n",
    b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c" + bytes(12),
)


def ip(src, dst, protocol, body, *, length=None, fragment=0, ident=1):
    src, dst = ipaddress.ip_address(src), ipaddress.ip_address(dst)
    if src.version == 6:
        return (
            struct.pack(">IHBB", 6 << 28, len(body) if length is None else length, protocol, 64)
            + src.packed
            + dst.packed
            + body
        )
    head = struct.pack(
        ">BBHHHBBH",
        0x45,
        0,
        20 + len(body) if length is None else length,
        ident,
        fragment,
        64,
        protocol,
        0,
    )
    return head + src.packed + dst.packed + body


def tcp(src_port, dst_port, seq, ack, flags, payload=b"", window=1000):
    return (
        struct.pack(
            ">HHIIBBHHH",
            src_port,
            dst_port,
            seq % 2**32,
            ack % 2**32,
            5 << 4,
            flags,
            window,
            0xBEEF,
            0,
        )
        + payload
    )


def udp(src_port, dst_port, payload):
    return struct.pack(">HHHH", src_port, dst_port, 8 + len(payload), 0) + payload


def ether_type(packet):
    return b"\x86\xdd" if packet[0] >> 4 == 6 else b"\x08\x00"


def ethernet(packet):
    return MACS + ether_type(packet) + packet


def conversation(*payloads, client=CLIENT, server=SERVER, ports=(40000, 443), isn=1000, close=True):
    """A TCP connection as IP packets. Payloads alternate; a list is several segments."""
    ends, sent = [(client, ports[0]), (server, ports[1])], [isn, 2 * isn + 7777]

    def send(side, flags, payload=b""):
        (src, src_port), (dst, dst_port) = ends[side], ends[1 - side]
        segment = tcp(
            src_port, dst_port, sent[side], sent[1 - side] * bool(flags & ACK), flags, payload
        )
        sent[side] += len(payload) + bool(flags & (SYN | FIN))
        return ip(src, dst, 6, segment)

    packets = [send(0, SYN), send(1, SYN | ACK), send(0, ACK)]
    for turn, payload in enumerate(payloads):
        packets += [
            send(turn % 2, PSH | ACK, piece)
            for piece in (payload if isinstance(payload, list) else [payload])
        ]
    return packets + ([send(0, FIN | ACK), send(1, FIN | ACK), send(0, ACK)] if close else [])


def timed(frames):
    """Microseconds and frame. Frames are 1 ms apart, unless given as (seconds, frame)."""
    now = START * 10**6
    for frame in frames:
        now, frame = (
            (round((START + frame[0]) * 10**6), frame[1])
            if isinstance(frame, tuple)
            else (now + 1000, frame)
        )
        yield now, frame


def pcap(frames, link=101, *, order="<", magic=0xA1B2C3D4, snap=262144, extra=b""):
    parts = [struct.pack(f"{order}IHHiIII", magic, 2, 4, 0, 0, snap, link)]
    for now, frame in timed(frames):
        fraction = now % 10**6 * (1000 if magic == 0xA1B23C4D else 1)
        parts += [
            struct.pack(f"{order}4I", now // 10**6, fraction, min(len(frame), snap), len(frame)),
            extra,
            frame[:snap],
        ]
    return b"".join(parts)


def block(order, kind, body):
    body += bytes(-len(body) % 4)
    return (
        struct.pack(f"{order}II", kind, len(body) + 12)
        + body
        + struct.pack(f"{order}I", len(body) + 12)
    )


def section(order, *interfaces):
    """Each interface is a link type and a time resolution."""
    described = (
        block(order, 1, struct.pack(f"{order}HHIHHB3xI", link, 0, 0, 9, 1, resolution, 0))
        for link, resolution in interfaces
    )
    return block(order, 0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1)) + b"".join(
        described
    )


def enhanced(order, interface, ticks, frame):
    return block(
        order,
        6,
        struct.pack(
            f"{order}5I", interface, ticks >> 32, ticks & 0xFFFFFFFF, len(frame), len(frame)
        )
        + frame,
    )


def pcapng(frames, link=101, order="<"):
    return section(order, (link, 6)) + b"".join(
        enhanced(order, 0, now, frame) for now, frame in timed(frames)
    )


def client_hello(name, alpn=("h2", "http/1.1")):
    """A real one, from OpenSSL."""
    context, outgoing = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.set_alpn_protocols(alpn)
    try:
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    except ssl.SSLWantReadError:
        return outgoing.read()


def session_table(content, *settings, tally=None):
    tables = list(
        capture_sessions(
            [(Input.of_bytes("test.pcap", content), ())],
            load_config(None, settings),
            tally or PacketCounts(),
            views=True,
        )
    )
    return pa.concat_tables(tables) if tables else pa.table({})


def sessions(content, *settings, tally=None):
    """Without the MAC addresses, so that rows from different links can be compared."""
    table = session_table(content, *settings, tally=tally)
    rows = table.drop_columns("macs").to_pylist() if len(table) else []
    return [
        row
        | {
            "payload": bytes(row["payload"][: row["payload_length"]]),
            "sizes": [size for size in row["sizes"] if size],
        }
        for row in rows
    ]


def views(row):
    return row["payload"], row["heads"], row["sizes"], row["server_name"]
