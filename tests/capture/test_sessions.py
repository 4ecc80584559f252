import subprocess
import threading

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wire
from flowsift.capture.packets import PacketCounts
from flowsift.config import load_config
from flowsift.data.readers.captures import capture_sessions
from flowsift.io.inputs import Input
from helpers import SAMPLE, command
from wire import ACK, CLIENT, RST, SERVER, conversation, ip, pcap, sessions, tcp, udp

ASK, ANSWER = [b"a" * 300, b"b" * 200, b"c" * 50], [b"x" * 120, b"y" * 900]
TALK = conversation(ASK, ANSWER)


def datagram(port=5000, payload=b"ping", reply=False):
    return (
        ip(SERVER, CLIENT, 17, udp(7000, port, payload))
        if reply
        else ip(CLIENT, SERVER, 17, udp(port, 7000, payload))
    )


def test_the_views():
    (row,) = sessions(pcap(TALK))
    assert (row["src_ip"], row["src_port"], row["dst_ip"], row["dst_port"], row["protocol"]) == (
        CLIENT,
        40000,
        SERVER,
        443,
        6,
    )
    assert row["payload"] == b"".join(ASK + ANSWER)[:784]
    assert bytes(row["heads"]) == b"".join(
        piece[:100].ljust(100, b"\0") for piece in [*ASK, *ANSWER, b""]
    )
    assert row["sizes"] == [300, 200, 50, -120, -900]
    assert row["gaps"][:6] == pytest.approx([0, 0.001, 0.001, 0.001, 0.001, 0])
    assert (row["fwd_bytes"], row["bwd_bytes"], row["dropped"]) == (550, 1020, "")


DISORDERS = {
    "syn-ack first": [TALK[1], TALK[0], *TALK[2:]],
    "syn resent": [TALK[0], *TALK],
    "syn lost": TALK[1:],
    "data before the handshake": [TALK[3], *TALK[:3], *TALK[4:]],
    "segment resent": [*TALK[:6], TALK[4], *TALK[6:]],
    "segments reordered": [*TALK[:3], TALK[5], TALK[3], TALK[4], *TALK[6:]],
    "reply before its request": [*TALK[:3], *TALK[6:8], *TALK[3:6], *TALK[8:]],
    "resent as one": [*TALK[:5], conversation(b"".join(ASK))[3], *TALK[6:]],
    "every packet twice": [packet for packet in TALK for _ in range(2)],
    "late fin": [*TALK, (100, TALK[-2])],
    "one side closes much later": [*TALK[:-2], (400, TALK[-2]), TALK[-1]],
    "no close": TALK[:-3],
    "ip length 0": [packet[:2] + b"\0\0" + packet[4:] for packet in TALK],
    "clock steps back": [*TALK[:5], (-7200, TALK[5]), *TALK[6:]],
    "keep-alive": [
        *TALK[:3],
        ip(CLIENT, SERVER, 6, tcp(40000, 443, 1000, 9778, ACK, b"\0")),
        *TALK[3:],
    ],
    "sequence numbers wrap": conversation(ASK, ANSWER, isn=2**32 - 350),
}


@pytest.mark.parametrize("name", DISORDERS)
def test_one_connection_is_one_session(name):
    (row,) = sessions(pcap(DISORDERS[name]))
    assert wire.views(row) == wire.views(sessions(pcap(TALK))[0])
    assert (row["src_ip"], row["fwd_packets"] + row["bwd_packets"], row["dropped"]) == (
        CLIENT,
        len(DISORDERS[name]),
        "",
    )
    assert min(row["gaps"]) >= 0 and row["first_seen"] <= row["last_seen"]


@given(
    st.lists(st.binary(min_size=1, max_size=400), min_size=1, max_size=40),
    st.randoms(use_true_random=False),
)
def test_any_order_and_repetition_of_segments_gives_the_stream(pieces, dice):
    packets = conversation(pieces, close=False)
    data = packets[3:] + dice.choices(packets[3:], k=5)
    dice.shuffle(data)
    (row,) = sessions(pcap(packets[:3] + data))
    assert (row["payload"], row["sizes"]) == (
        b"".join(pieces[:30])[:784],
        list(map(len, pieces[:30])),
    )


@pytest.mark.parametrize(("isn", "close"), [(555_555, True), (555_555, False), (1000, True)])
def test_a_reused_port_is_a_new_session(isn, close):
    rows = sessions(pcap(conversation(b"one", close=close) + conversation(b"two", isn=isn)))
    assert [row["payload"] for row in rows] == [b"one", b"two"]


def test_a_refused_syn_tried_again_is_one_session():
    refusal = ip(SERVER, CLIENT, 6, tcp(443, 40000, 0, 1001, RST | ACK))
    (row,) = sessions(pcap([TALK[0], refusal] * 3))
    assert (row["fwd_packets"], row["dropped"]) == (3, "no payload")


def test_mid_stream_the_client_is_found_by_port_or_hello():
    (by_port,) = sessions(pcap(TALK[6:]))
    assert (by_port["src_ip"], by_port["dropped"]) == (CLIENT, "no handshake")
    (by_hello,) = sessions(
        pcap(conversation(wire.client_hello("a.example"), ports=(80, 50000))[3:])
    )
    assert (by_hello["src_ip"], by_hello["dropped"]) == (CLIENT, "")


def test_a_short_snap_length_keeps_the_sizes():
    (row,) = sessions(pcap(TALK, snap=40))
    assert (row["payload"], row["sizes"]) == (b"", [300, 200, 50, -120, -900])
    assert sessions(pcap(TALK, snap=44))[0]["payload"] == b"aaaa"


@pytest.mark.parametrize(
    ("pause", "settings", "count"),
    [(119, [], 1), (121, [], 2), (121, ["capture.udp_timeout_s=200"], 1)],
)
def test_udp_ends_after_silence(pause, settings, count):
    assert len(sessions(pcap([(0, datagram()), (pause, datagram(reply=True))]), *settings)) == count


@pytest.mark.parametrize(("pause", "count"), [(599, 1), (601, 2)])
def test_tcp_ends_after_silence(pause, count):
    assert len(sessions(pcap([*TALK[:4], (pause, TALK[4])]))) == count


def test_look_ups_are_dropped():
    assert [
        row["dropped"]
        for row in sessions(
            pcap(
                ip(CLIENT, SERVER, 17, udp(4000, port, b"q")) for port in (53, 5353, 5355, 137, 123)
            )
        )
    ] == [*["name look-up"] * 4, ""]


def test_kept_headers_lose_their_ports_and_checksum():
    (row,) = sessions(pcap(conversation(b"hi")), "capture.keep_headers=true")
    header = TALK[3][20:40]
    assert row["payload"] == bytes(4) + header[4:16] + bytes(4) + b"hi"


def test_community_id_is_the_published_one():
    packet = ip("66.35.250.204", "128.232.110.120", 6, tcp(80, 34855, 0, 0, ACK))
    assert sessions(pcap([packet]))[0]["community_id"] == "1:LQU9qZlK+B5F3KDmev6m5PMibrg="


def flood(count, start=0):
    return [
        ip(f"11.{n >> 16}.{n >> 8 & 255}.{n & 255}", SERVER, 17, udp(9000, 80, b"!"))
        for n in range(start, start + count)
    ]


def test_a_flood_past_the_limit_loses_no_packet_and_spares_real_sessions(caplog):
    rows = sessions(
        pcap([*TALK[:5], *flood(30_000), *TALK[5:]]),
        "capture.max_open=1000",
        tally=(tally := PacketCounts()),
    )
    assert (
        sum(row["fwd_packets"] + row["bwd_packets"] for row in rows)
        == tally.packets
        == 30_000 + len(TALK)
    )
    assert [wire.views(row) for row in rows if row["protocol"] == 6] == [
        wire.views(sessions(pcap(TALK))[0])
    ]
    assert "ended early" in caplog.text


def test_slots_are_reused_and_a_stray_time_ends_nothing():
    quiet = [(n / 100, packet) for n, packet in enumerate(flood(140_000))]
    long = [(n * 100, datagram()) for n in range(15)]
    frames = sorted(quiet + long, key=lambda entry: entry[0])
    frames.insert(1000, (10**8, datagram(port=6)))
    table = wire.session_table(pcap(frames))
    assert len(table) == 140_002 and sorted(table["fwd_packets"].to_pylist())[-2:] == [1, 15]


def test_rows_appear_while_standard_input_is_still_open():
    with subprocess.Popen(
        command("sessions", "-"), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        watchdog = threading.Timer(90, process.kill)
        watchdog.start()
        process.stdin.write(pcap(TALK))
        process.stdin.flush()
        header, row = process.stdout.readline(), process.stdout.readline()
        process.stdin.write(pcap([TALK[-2]])[24:])  # a straggler opens no second session
        process.stdin.close()
        assert (
            header.startswith(b"file,src_ip")
            and CLIENT.encode() in row
            and process.stdout.read() == b""
        )
        watchdog.cancel()


@pytest.mark.parametrize("max_open", [64, 100_000])
def test_a_capture_reads_the_same_among_others_as_alone(max_open, monkeypatch):
    monkeypatch.setattr("flowsift.capture.table.ROWS_AT_ONCE", 50)
    config, files = load_config(None, {"capture.max_open": max_open}), sorted(SAMPLE.rglob("*.gz"))

    def table(paths):
        recordings = [(Input.of_bytes(path.name, path.read_bytes()), ()) for path in paths]
        return pa.concat_tables(capture_sessions(recordings, config, PacketCounts(), views=True))

    assert table(files).equals(pa.concat_tables(table([file]) for file in files))
