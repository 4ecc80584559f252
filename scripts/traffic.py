"""Makes up packets, as arrays, and writes them to a capture file. Nothing here opens a socket."""

import struct

import numpy as np

FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
ICMP, TCP, UDP = 1, 6, 17
START = 1_700_000_000
PACKET = np.dtype(
    [("time", "f8"), ("is_attack", "?")]
    + [(name, "i8") for name in ("src", "dst", "sport", "dport", "protocol", "flags", "size")]
    + [(name, "i8") for name in ("seq", "ack", "header", "fragment")]
)


def packets(time, src, dst, protocol, **fields):
    """`size` is the payload's, and `fragment` IPv4's field of that name."""
    made = np.zeros(len(time), PACKET)
    given = {"time": time, "src": src, "dst": dst, "protocol": protocol}
    for name, values in (given | {"header": np.where(protocol == TCP, 20, 8)} | fields).items():
        made[name] = values
    return made


def replies(asked, delay, **fields):
    made = asked.copy()
    made["time"] += delay
    for one, other in (("src", "dst"), ("sport", "dport"), ("seq", "ack")):
        made[one], made[other] = asked[other], asked[one]
    return changed(made, **fields)


def changed(some, **fields):
    made = some.copy()
    for name, values in fields.items():
        made[name] = values
    return made


def repeated(some, counts, gap):
    """Each packet `counts` times, `gap` apart. Also gives each one's original, and its turn."""
    of = np.repeat(np.arange(len(some)), counts)
    turn = np.arange(len(of)) - np.searchsorted(of, of)
    made = some[of]
    made["time"] += turn * np.broadcast_to(gap, len(some))[of]
    return made, of, turn


def connections(syns, rtt, request, response, turns=1, gap=0.0, linger=0.0, segments=1):
    """The rest of TCP connections: requests of one segment, each answered by `segments`."""
    rtt, request, response, turns, gap = (
        np.broadcast_to(each, len(syns)) for each in (rtt, request, response, turns, gap)
    )
    accepted = replies(syns, 1e-4, flags=SYN | ACK, seq=syns["seq"] * 7919, ack=syns["seq"] + 1)
    opened = replies(accepted, rtt, flags=ACK, ack=accepted["seq"] + 1, header=32)
    asked, of, turn = repeated(opened, turns * (request > 0), gap + rtt)
    asked = changed(asked, time=asked["time"] + 1e-4, size=request[of], flags=ACK | PSH)
    asked["seq"] += turn * request[of]
    asked["ack"] += turn * response[of] * segments
    answers = replies(asked, 5e-4, size=response[of], ack=asked["seq"] + asked["size"])
    answers, part_of, part = repeated(answers, np.where(response[of] > 0, segments, 1), 1e-4)
    answers["seq"] += part * answers["size"]
    acks = replies(answers, rtt[of][part_of], size=0, ack=answers["seq"] + answers["size"])
    acks = changed(acks[(answers["size"] > 0) & (part % 2 == 0)], flags=ACK)
    closed = changed(opened, flags=FIN | ACK)
    closed["time"] += turns * (gap + rtt) + linger + 1e-3 + segments * 1e-4
    closed["seq"] += turns * request
    closed["ack"] += turns * response * segments * (request > 0)
    return np.concatenate(
        [syns, accepted, opened, asked, answers, acks, closed, replies(closed, 1e-4)]
    )


def fragmented(some):
    """UDP datagrams, cut to fit Ethernet."""
    counts = (some["size"] + 8 + 1479) // 1480
    pieces, of, turn = repeated(some, counts, 1e-5)
    is_last = turn == counts[of] - 1
    pieces["size"] = np.where(is_last, (some["size"][of] + 7) % 1480 + 1, 1480) - 8
    return changed(pieces, fragment=turn * 185 | ~is_last << 13)


def capture(some, ipv6=False):
    """The bytes of a pcap of raw IP that holds the headers alone, in time order."""
    some = some[np.argsort(some["time"], kind="stable")]
    at, is_tcp = 40 if ipv6 else 20, some["protocol"] == TCP
    rows = np.zeros((len(some), 16 + at + 20), np.uint8)

    def put(place, kind, values):
        column = np.broadcast_to(values, len(rows)).astype(np.int64).astype(kind)
        rows[:, 16 + place : 16 + place + column.itemsize] = column[:, None].view(np.uint8)

    length = np.maximum(at + some["header"] + some["size"], at + 8)
    seconds, micros = divmod((some["time"] * 1e6).astype(np.int64) + START * 10**6, 10**6)
    for place, values in enumerate((seconds, micros, at + 20, np.maximum(length, at + 20))):
        put(4 * place - 16, "<u4", values)
    if ipv6:  # an IPv4 address's /24 becomes a /48
        put(0, "u1", 0x60)
        put(4, ">u2", length - at)
        put(6, "u1", np.where(some["protocol"] == ICMP, 58, some["protocol"]))
        for place, name in ((8, "src"), (24, "dst")):
            put(place, ">u8", 0xFD0000 << 38 | some[name] >> 8 << 16)
            put(place + 15, "u1", some[name] & 255)
    else:
        put(0, "u1", 0x45)
        put(2, ">u2", length)
        put(4, ">u2", np.arange(len(some)))
        put(6, ">u2", some["fragment"])
        put(8, ">u2", 64 << 8 | some["protocol"])
        put(12, ">u4", some["src"])
        put(16, ">u4", some["dst"])
    put(at, ">u2", np.where(some["protocol"] == ICMP, some["flags"] << 8, some["sport"]))
    put(at + 2, ">u2", some["dport"])
    put(at + 4, ">u4", np.where(is_tcp, some["seq"], some["size"] + 8 << 16))
    put(at + 8, ">u4", some["ack"])
    put(at + 12, ">u2", is_tcp * (some["header"] << 10 | some["flags"]))
    return struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 262144, 101) + rows.tobytes()
