"""What recorders, mirror ports and filters do to a capture."""

import random
import struct

import pandas as pd
import pytest

import flowsift
import wire
from flowsift.capture.packets import BATCH_PACKETS, PacketCounts
from flowsift.inference.classifier import ONE_WAY
from helpers import DATA, needs_data
from wire import ACK, CLIENT, RST, SERVER, SYN, conversation, ip, pcap, sessions, tcp, udp

PACKETS = conversation(b"a" * 100, [b"b" * 300, b"c" * 200])
TALK = [(n / 1000, packet) for n, packet in enumerate(PACKETS)]
PING = ip(CLIENT, SERVER, 17, udp(5000, 7000, b"ping"))


@pytest.fixture
def flows(tmp_path):
    def compute(frames, *settings, link=101):
        (tmp_path / "c.pcap").write_bytes(pcap(frames, link))
        return flowsift.flows(tmp_path / "c.pcap", settings=settings)

    return compute


def counts(rows):
    return [row["fwd_packets"] + row["bwd_packets"] for row in rows]


@pytest.mark.parametrize("late", [[0], [1], [0, 1], [3]])
def test_packets_stored_late_take_their_places(flows, caplog, late):
    stored = [frame for n, frame in enumerate(TALK) if n not in late] + [TALK[n] for n in late]
    assert sessions(pcap(stored)) == sessions(pcap(TALK))
    for meter in ("data.dialect=corrected", "data.dialect=cicids2017"):
        pd.testing.assert_frame_equal(flows(stored, meter), flows(TALK, meter))
    assert not caplog.text


def test_a_syn_stored_a_batch_later(flows):
    stored = [*TALK[1:], *((1 + n / 1000, PING) for n in range(BATCH_PACKETS)), TALK[0]]
    assert counts(sessions(pcap(stored))) == [len(TALK), BATCH_PACKETS]
    assert flows(stored).query("Protocol == 6")["Flow Duration"].tolist() == [8000]


@pytest.mark.parametrize("jump", [0.5, 30, 86400])
def test_a_clock_set_back_makes_no_time_negative(flows, caplog, jump):
    frames = TALK[:5] + [(time - jump, packet) for time, packet in TALK[5:]]
    table = flows(frames)
    assert table["Flow Duration"].tolist() == [7000 if jump > 1 else 4000]
    assert table.filter(regex="IAT|Active|Idle|Time$|/s$").min(axis=None) == 0
    assert counts(sessions(pcap(frames))) == [len(TALK)]
    assert (f"jumps back {jump:.1f} s at packet 6" in caplog.text) == (jump > 1)


def test_silence_still_ends_a_session_after_the_clock_is_set_back():
    times = [86400, 86401, 86402, 0, 1, 3600, 3601]
    assert counts(sessions(pcap((time, PING) for time in times))) == [5, 2]


@pytest.mark.parametrize(("place", "error"), [(0, 86400), (2, 86400), (7, 50), (7, -86400)])
def test_one_wrong_time_neither_joins_nor_cuts(flows, caplog, place, error):
    times = [hour * 3600 + n / 50 for hour in range(3) for n in range(5)]
    times[place] += error
    frames = [(time, PING) for time in times]
    assert counts(sessions(pcap(frames))) == [5, 5, 5]
    assert flows(frames)["Flow Duration"].max() == 80_000
    assert f"the time of packet {place + 1} is" in caplog.text


def mirrored(frames, copies=2):
    return [(time + copy * 5e-6, packet) for time, packet in frames for copy in range(copies)]


@pytest.mark.parametrize("copies", [2, 3])
def test_mirrored_packets_count_once(flows, copies):
    resent = [*TALK[:4], (0.0035, PACKETS[3]), *TALK[4:]]
    frames = resent + [(1 + n / 1000, PING) for n in range(BATCH_PACKETS)]
    assert sessions(pcap(mirrored(frames, copies)), tally=(tally := PacketCounts())) == sessions(
        pcap(frames)
    )
    assert tally.skipped == {"repeat of a mirrored packet": (copies - 1) * len(frames)}
    pd.testing.assert_frame_equal(flows(mirrored(frames, copies)), flows(frames))


def test_a_mirror_may_double_one_direction_only():
    frames = sorted(TALK + [(time + 5e-6, packet) for time, packet in TALK if packet[12] == 10])
    assert sessions(pcap(frames)) == sessions(pcap(TALK))


@pytest.mark.parametrize("mean_gap", [1e-6, 2e-5, 7e-5, 2e-4, 1e-3])
def test_a_flood_of_identical_packets_is_not_a_mirror(mean_gap):
    dice, times = random.Random(0), [0]
    for _ in range(BATCH_PACKETS + 2):
        times.append(times[-1] + dice.expovariate(1 / mean_gap))
    assert counts(sessions(pcap((time, PING) for time in times))) == [len(times)]


def test_quick_duplicate_acks_are_not_a_mirror():
    frames = sorted([*TALK, (0.00201, PACKETS[2]), (0.00202, PACKETS[2])])
    assert counts(sessions(pcap(frames))) == [len(frames)]


def piece(source, ident, offset, more=True):
    body = bytes(1480) if offset else udp(389, 40000, bytes(3000))[:1480]
    return ip(source, CLIENT, 17, body, fragment=more << 13 | offset // 8, ident=ident)


@pytest.mark.parametrize(
    ("offsets", "port", "size"), [([0], 389, 1472), ([0, 1480], 389, 2952), ([1480], 0, 1480)]
)
def test_datagrams_that_stay_incomplete_get_rows(flows, offsets, port, size):
    frames = [piece(f"198.51.100.{n % 3}", n, at) for n in range(6000) for at in offsets]
    table = flows(frames)
    assert table[["Src Port", "Protocol", "Total Length of Fwd Packet"]].values.tolist() == (
        [[port, 17, 2000 * size]] * 3
    )
    assert table["Fwd IAT Min"].min() >= 1000
    assert [row["dropped"] for row in sessions(pcap(frames))] == (
        ["" if port else "fragments without ports"] * 3
    )


def tagged(packet, *vlans):
    return (
        wire.MACS + b"".join(struct.pack(">HH", 0x8100, tag) for tag in vlans) + b"\x08\0" + packet
    )


def in_vxlan(packet, *ids):
    header = struct.pack(">II", 8 << 24, sum(ids) << 8)
    return wire.ethernet(ip(CLIENT, SERVER, 17, udp(1, 4789, header + wire.ethernet(packet))))


@pytest.mark.parametrize("wrap", [tagged, in_vxlan])
@pytest.mark.parametrize("networks", [[(10,), (20,)], [(), (20,)], [(5, 10), (6, 10)]])
def test_the_same_addresses_on_two_networks(flows, wrap, networks):
    talks = conversation(b"one"), conversation(b"two", isn=555_555)
    frames = []
    for turn, pair in enumerate(zip(*talks, strict=True)):  # answered in the other order
        frames += [wrap(*each) for each in [(p, *n) for p, n in zip(pair, networks, strict=True)]][
            :: -1 if turn % 2 else 1
        ]
    rows = sessions(pcap(frames, 1))
    assert ([row["payload"] for row in rows], counts(rows)) == ([b"one", b"two"], [7, 7])
    assert flows(frames, link=1)["Total Fwd Packet"].tolist() == [5, 5]


def test_two_directions_may_carry_different_tags():
    frames = [tagged(packet, 10 if packet[12] == 10 else 20) for packet in PACKETS]
    assert sessions(pcap(frames, 1)) == sessions(pcap(PACKETS))


@needs_data
@pytest.mark.parametrize("settings", [[], ["capture.keep_headers=true"]])
def test_a_quic_name_follows_its_connection_id(settings):
    content = (DATA / "cases" / "quic-new-port.pcap").read_bytes()
    assert [row["server_name"] for row in sessions(content, *settings)] == ["a.example"] * 2
    others = content.replace(b"Aserverid", b"Aotherid1").replace(b"Aclientid", b"Aotherid2")
    assert [row["server_name"] for row in sessions(others, *settings)] == ["a.example", ""]


def visits(count, reply):
    return [
        packet
        for n in range(count)
        for packet in conversation(b"a" * (20 + n), b"b" * reply, ports=(40000 + n, 80))
    ]


def inbound(packets):
    return [packet for packet in packets if packet[12] == 10]


UNANSWERED = {
    "scan": [ip(CLIENT, SERVER, 6, tcp(40000, port, 5, 0, SYN)) for port in range(1, 50)],
    "half-open scan": [
        ip(CLIENT, SERVER, 6, tcp(40000, 80, 5 + (flags == RST), 0, flags)) for flags in (SYN, RST)
    ],
    "ack flood": [
        ip(CLIENT, SERVER, 6, tcp(40000, 80, 5, random.Random(n).getrandbits(32), ACK))
        for n in range(500)
    ],
    "udp": [PING] * 20,
    "both ways": visits(20, 100),
}


@pytest.mark.parametrize("name", UNANSWERED)
def test_going_unanswered_is_not_one_way(flows, caplog, name):
    assert len(flows(UNANSWERED[name])) and sessions(pcap(UNANSWERED[name]))
    assert "one-way" not in caplog.text


def test_a_one_way_capture_is_never_cleared(ddos, tmp_path, caplog):
    def classify(packets):
        (tmp_path / "new.pcap").write_bytes(pcap(packets))
        return flowsift.classify(ddos["model"], tmp_path / "new.pcap")

    assert "BENIGN" in set(classify(visits(20, 100))["label"]) and "one-way" not in caplog.text
    rows = classify(inbound(visits(20, 100)))
    assert len(rows) == 20 and "new.pcap: the capture is one-way" in caplog.text
    withheld = rows[rows["reason"] == ONE_WAY]
    assert "BENIGN" not in set(rows["label"]) and len(withheld) and withheld["unknown"].all()
