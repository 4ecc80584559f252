import gzip
import lzma
import struct

import pytest
import zstandard

import wire
from flowsift.capture.packets import PacketCounts
from flowsift.errors import InputError, LimitError

PACKETS = wire.conversation(b"hello", b"there" * 400)
PLAIN = wire.pcap(PACKETS)


def snoop(frames):
    parts = [b"snoop\0\0\0" + struct.pack(">II", 2, 4)]
    for now, frame in wire.timed(map(wire.ethernet, frames)):
        padding = bytes(-len(frame) % 4)
        parts.append(
            struct.pack(
                ">6I", len(frame), len(frame), 24 + len(frame + padding), 0, *divmod(now, 10**6)
            )
            + frame
            + padding
        )
    return b"".join(parts)


FORMS = {
    "big-endian": wire.pcap(PACKETS, order=">"),
    "nanoseconds": wire.pcap(PACKETS, magic=0xA1B23C4D),
    "big-endian nanoseconds": wire.pcap(PACKETS, order=">", magic=0xA1B23C4D),
    "red hat": wire.pcap(PACKETS, magic=0xA1B2CD34, extra=bytes(8)),
    "red hat, ordinary magic": wire.pcap(PACKETS, extra=struct.pack("<IHBB", 2, 8, 4, 0)),
    "pcapng": wire.pcapng(PACKETS),
    "big-endian pcapng": wire.pcapng(PACKETS, order=">"),
    "snoop": snoop(PACKETS),
    "gzip": gzip.compress(PLAIN),
    "gzip in two members": gzip.compress(PLAIN[:100]) + gzip.compress(PLAIN[100:]),
    "zstd": zstandard.compress(PLAIN),
    "xz": lzma.compress(PLAIN),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(form):
    (expected,) = wire.sessions(PLAIN)
    assert (expected["first_seen"], expected["fwd_packets"], expected["bwd_packets"]) == (
        wire.START + 0.001,
        5,
        3,
    )
    assert wire.sessions(FORMS[form]) == [expected]


def test_sections_and_interfaces_keep_their_own_link_and_resolution():
    one, two, three = (
        wire.ip(wire.CLIENT, wire.SERVER, 17, wire.udp(port, 9999, b"x"))
        for port in (5001, 5002, 5003)
    )
    content = (
        wire.section("<", (1, 3), (101, 9))
        + wire.enhanced("<", 0, 1500, wire.ethernet(one))
        + wire.block("<", 0xBAD, b"custom")
    )
    content += (
        wire.enhanced("<", 1, 2_250_000_000, two)
        + wire.section(">", (101, 128 + 10))
        + wire.enhanced(">", 0, 3 * 1024 + 512, three)
    )
    assert [(row["src_port"], row["first_seen"]) for row in wire.sessions(content)] == [
        (5001, 1.5),
        (5002, 2.25),
        (5003, 3.5),
    ]


@pytest.mark.parametrize("content", [PLAIN, FORMS["pcapng"]], ids=["pcap", "pcapng"])
def test_a_last_record_cut_short_costs_only_that_record(content, caplog):
    (row,) = wire.sessions(content[:-9], tally=(tally := PacketCounts()))
    assert row["fwd_packets"] + row["bwd_packets"] == len(PACKETS) - 1
    assert tally.skipped == {"last record cut short": 1}
    assert "test.pcap: the last record is cut short" in caplog.text


def test_a_cut_gzip_stream_gives_what_it_holds(caplog):
    packets = [
        packet for port in range(2000, 2200) for packet in wire.conversation(b"x", ports=(port, 80))
    ]
    content = gzip.compress(wire.pcap(packets))
    assert 50 < len(wire.sessions(content[: len(content) // 2])) < 200
    assert "cut short" in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        PLAIN + struct.pack("<4I", 0, 0, 2**31, 2**31),
        FORMS["pcapng"] + struct.pack("<3I", 6, 2**31, 0),
    ],
    ids=["pcap", "pcapng"],
)
def test_a_length_past_the_limit_is_refused(content):
    with pytest.raises(LimitError, match=r"test\.pcap.*16 MiB"):
        wire.sessions(content)


def test_a_record_longer_than_a_chunk_is_read():
    packet = wire.ip(
        wire.CLIENT, wire.SERVER, 6, wire.tcp(4000, 80, 1, 1, wire.ACK, bytes(3 << 20)), length=0
    )
    assert wire.sessions(wire.pcap([packet], snap=8 << 20))[0]["fwd_bytes"] == 3 << 20


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"just text", "not a capture"),
        (PLAIN[:10], "inside its file header"),
        (b"\x1f\x8bnonsense!!!", "cannot be decompressed"),
    ],
)
def test_what_is_no_capture_is_named(content, cause):
    with pytest.raises(InputError, match=f"test.pcap: .*{cause}"):
        wire.sessions(content)


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (wire.pcap([]), "holds no packets"),
        (wire.pcap([wire.MACS + b"\x08\x06" + bytes(28)], 1), "not IP: 1"),
        (wire.pcap([bytes(60)], 253), "unsupported link type 253: 1"),
        (wire.pcap([wire.ip(wire.CLIENT, wire.SERVER, 1, bytes(8))]), "neither TCP nor UDP: 1"),
        (wire.pcap([b"\x08\x41" + bytes(60)], 105), "encrypted 802.11: 1"),
        (wire.pcap(PACKETS, snap=24), "headers cut off: 8"),
    ],
    ids=range(6),
)
def test_a_file_that_yields_nothing_says_why(content, why, caplog):
    assert wire.sessions(content) == []
    assert why in caplog.text
