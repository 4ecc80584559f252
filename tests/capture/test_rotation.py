import gzip
import random
from itertools import pairwise

import pandas as pd
import pytest

import flowsift
import wire
from flowsift.capture.rotation import END_BYTES
from flowsift.data.sources import find_files, find_labelled_files
from flowsift.errors import InputError
from helpers import SAMPLE, needs_data, unpacked
from wire import CLIENT, SERVER, conversation, ip, udp

NAMES = {
    "tcpdump -C": lambda n: f"x.pcap{n or ''}",
    "a ring that wrapped": lambda n: f"x.pcap{(n + 7) % 12:02}",
    "tcpdump -G": lambda n: f"x-2024-05-01_10:00:{n:02}.pcap",
    "dumpcap": lambda n: f"x_{n:05}_202405011000{n:02}.pcapng",
    "gzip": lambda n: f"x.pcap{n or ''}.gz",
    "a folder a day": lambda n: f"calls/day{n // 6}/{n % 6}.pcap",
    "renamed": lambda n: f"{'qwertyuiopas'[n]}.pcap",
}


def traffic(calls=6, size=200, seed=0):
    """Calls that last throughout, and connections that come and go."""
    dice, frames = random.Random(seed), []
    for call in range(calls):
        packet = ip(CLIENT, SERVER, 17, udp(5000 + call, 7000, dice.randbytes(size)))
        frames += [(step * 0.02 + call * 0.001, packet) for step in range(60)]
    for port in range(40000, 40020):
        start = dice.random()
        packets = conversation(dice.randbytes(size), dice.randbytes(size), ports=(port, 80))
        frames += [(start + step * 0.02, packet) for step, packet in enumerate(packets)]
    return sorted(frames)


def write(path, frames):
    content = (wire.pcapng if path.suffix == ".pcapng" else wire.pcap)(frames)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content, 1) if path.suffix == ".gz" else content)
    return path


def rotate(folder, frames, name=NAMES["tcpdump -C"], parts=12):
    cuts = [len(frames) * part // parts for part in range(parts + 1)]
    return [write(folder / name(n), frames[a:b]) for n, (a, b) in enumerate(pairwise(cuts))]


@pytest.mark.parametrize("style", NAMES)
def test_parts_give_the_rows_of_the_whole(tmp_path, style):
    frames = traffic()
    parts = rotate(tmp_path / "parts" / "a", frames, NAMES[style])
    write(tmp_path / "parts" / "b" / "other.pcap", [])
    whole = write(tmp_path / "whole.pcap", frames)
    rows = flowsift.sessions(tmp_path / "parts")
    pd.testing.assert_frame_equal(rows.iloc[:, 1:], flowsift.sessions(whole).iloc[:, 1:])
    pd.testing.assert_frame_equal(flowsift.flows(tmp_path / "parts"), flowsift.flows(whole))
    starts = [wire.START + frames[len(frames) * n // 12][0] for n in range(12)]
    assert rows["file"].tolist() == [
        str(parts[sum(start <= first + 1e-6 for start in starts) - 1])
        for first in rows["first_seen"]
    ]


def test_parts_named_one_by_one_in_any_order(tmp_path):
    parts = rotate(tmp_path, traffic())
    (found,) = find_files(sorted(parts, reverse=True))
    assert [part.path for part in found.parts] == list(map(str, parts))


@pytest.mark.parametrize("suffix", ["pcap", "pcapng", "pcap.gz"])
def test_long_parts_are_joined_though_no_cut_shows_near_their_ends(tmp_path, suffix):
    quiet = conversation(b"ask", b"answer")
    busy = [
        ip(CLIENT, SERVER, 17, udp(1024 + n, 7000, bytes(1000))) for n in range(END_BYTES // 160)
    ]
    quarter = len(busy) // 4
    packets = [*busy[:quarter], *quiet[:4], *busy[quarter:-quarter], *quiet[4:], *busy[-quarter:]]
    frames = [(n / 1000, packet) for n, packet in enumerate(packets)]
    rotate(tmp_path, frames, lambda n: f"{'ba'[n]}.{suffix}", parts=2)
    assert flowsift.sessions(tmp_path).query("protocol == 6")["bwd_bytes"].tolist() == [6]


def test_a_session_idle_for_a_whole_part_stays_one(tmp_path):
    talk, other = conversation(b"ask", b"answer"), conversation(b"x", ports=(41000, 80))
    for n, packets in enumerate([talk[:4], other, talk[4:]]):
        frames = [(60 * n + step / 1000, packet) for step, packet in enumerate(packets)]
        write(tmp_path / f"x-20240501-100{n}00.pcap", frames)
    assert sorted(flowsift.sessions(tmp_path)["bwd_bytes"]) == [0, 6]


def test_two_recorders_in_one_folder_stay_apart(tmp_path):
    for name in ("eth0", "eth1"):
        packet = ip(CLIENT, SERVER, 17, udp(5000 + int(name[-1]), 7000, b"x"))
        frames = [(step / 50 + int(name[-1]) / 100, packet) for step in range(60)]
        rotate(tmp_path, frames, lambda n, name=name: f"{name}.pcap{n}", parts=3)
    assert flowsift.sessions(tmp_path)["fwd_packets"].tolist() == [60, 60]


@pytest.mark.parametrize("starts", [(0, 0), (0, 0.5), (0, 3600)])
def test_names_alone_join_nothing(tmp_path, starts):
    for n, start in enumerate(starts):
        write(tmp_path / f"x.pcap{n}", [(start + time, packet) for time, packet in traffic()])
    assert len(find_files(tmp_path)) == 2


def test_nothing_is_joined_across_classes(tmp_path):
    rotate(tmp_path, traffic(), lambda n: f"app{n}/x.pcap{n}", parts=2)
    assert [file.label for file in find_files(tmp_path)] == ["app0", "app1"]


def test_the_flows_of_one_connection_share_a_file(tmp_path):
    packet = ip(CLIENT, SERVER, 17, udp(5000, 7000, b"x"))
    for label in ("a", "b"):
        frames = [(n * 10 + (label == "b") * n, packet) for n in range(60)]
        rotate(tmp_path / label, frames, parts=4)
    rows = flowsift.read(tmp_path, method="elm")
    assert len(rows) > 2 and {name.rpartition("/")[2] for name in rows["file"]} == {"x.pcap"}


def test_parts_joined_by_cat_are_one_capture(tmp_path):
    content = b"".join(part.read_bytes() for part in rotate(tmp_path, traffic()))
    assert wire.sessions(content) == wire.sessions(wire.pcap(traffic()))


def test_the_runs_of_the_sample_stay_apart():
    assert not any(file.later_parts for file in find_files(SAMPLE))


@needs_data
@pytest.mark.parametrize(
    "archive",
    [
        "but-android/android71.tar.xz",
        "but-android/android81.tar.xz",
        "iot-sentinel/iot-sentinel.tar.xz",
    ],
)
def test_repeated_runs_stay_apart(tmp_path, archive):
    assert not any(file.later_parts for file in find_files(unpacked(archive, tmp_path)))


@pytest.mark.parametrize("content", [None, "notes.txt"])
@pytest.mark.parametrize("classes", [1, 2, 20])
def test_a_class_folder_without_captures(tmp_path, caplog, content, classes):
    for n in range(classes):
        write(tmp_path / "set" / f"app{n}" / "x.pcap", conversation(b"x"))
    for name in ("ssh", ".git", "model"):
        (tmp_path / "set" / name).mkdir()
    (tmp_path / "set" / "model" / "model.json").write_text("{}")
    if content:
        (tmp_path / "set" / "ssh" / content).write_text("to do")
    assert len(find_labelled_files(tmp_path / "set", has_rules=True)) == classes
    if classes == 20:
        assert len(find_labelled_files(tmp_path / "set")) == 20
        assert "class 'ssh' holds no capture, and is left out" in caplog.text
    else:
        with pytest.raises(InputError, match="set/ssh: the folder of class 'ssh' holds no capture"):
            find_labelled_files(tmp_path / "set")
