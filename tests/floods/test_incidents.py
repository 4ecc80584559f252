"""Generated floods, from a capture's bytes to an incident and its rules. All stay in files."""

import shutil
import subprocess

import numpy as np
import pytest

import flowsift
import scenes
import traffic
import wire
from flooding import TARGET, TARGET_6, flood, server, write
from flowsift.errors import InputError
from flowsift.floods import finder
from helpers import SAMPLE
from mixing import matched
from scenes import HOST
from traffic import ACK, ICMP, SYN, TCP, UDP

RANDOM = scenes.Dice(2).ports(3000)
FLOODS = {
    "syn-flood": flood(TCP, dport=80, flags=SYN),
    "syn-ack-reflection": flood(TCP, sport=443, dport=RANDOM, flags=SYN | ACK, header=24),
    "ack-flood": flood(TCP, dport=443, flags=ACK, ack=RANDOM << 16),
    "ntp-reflection": flood(UDP, sport=123, dport=RANDOM, size=440),
    "udp-flood": flood(UDP, dport=RANDOM, size=512),
    "icmp-flood": flood(ICMP, flags=8, size=56),
    "ip-flood": flood(100 + RANDOM % 8 * 20, size=200),
    "cldap-reflection": traffic.fragmented(flood(UDP, sport=389, dport=RANDOM, size=3000)),
    "fragment-flood": flood(UDP, size=1000, fragment=185),
}
CASES = [(name, False) for name in FLOODS] + [(name, True) for name in list(FLOODS)[:7]]


@pytest.mark.parametrize(("vector", "ipv6"), CASES)
def test_a_flood_amid_other_traffic_is_one_incident(vector, ipv6, tmp_path):
    attack = FLOODS[vector]
    (row,) = flowsift.attacks(write(tmp_path / "a", server(), attack, ipv6=ipv6)).itertuples()
    assert (row.target, row.vector) == (TARGET_6 if ipv6 else TARGET, vector)
    times = attack["time"][[0, -1]] + traffic.START
    assert [row.start, row.end] == pytest.approx(times, abs=0.02, rel=0)
    assert row.detected - times[0] < 0.1
    sizes = attack["size"] + attack["header"] + (40 if ipv6 else 20)
    expected = [len(attack), sizes.sum(), len(set(attack["src"]))]
    assert [row.packets, row.bytes, row.sources] == pytest.approx(expected, rel=0.01)
    assert row.peak_pps == pytest.approx(len(attack) / 0.15, rel=0.1)
    if not shutil.which("tcpdump"):
        pytest.skip("tcpdump is not installed")
    assert matched(write(tmp_path / "b", attack, ipv6=ipv6), row.filter) >= 0.99 * len(attack)
    assert matched(write(tmp_path / "c", server(), ipv6=ipv6), row.filter) == 0


@pytest.mark.parametrize("ipv6", [False, True])
def test_a_flood_spread_over_a_prefix_is_the_prefix_s(ipv6, tmp_path):
    attack = flood(UDP, dst=HOST & ~255 | RANDOM % 256, sport=1900, dport=RANDOM, size=300)
    (row,) = flowsift.attacks(write(tmp_path / "a", server(), attack, ipv6=ipv6)).itertuples()
    assert row.target == ("3f40:c6:3364::/120" if ipv6 else "198.51.100.0/24")
    assert row.packets == 3000 and row.filter.startswith(f"dst net {row.target} and udp")


def test_targets_and_times_part_incidents_and_vectors_do_not(tmp_path):
    syns, answers = FLOODS["syn-flood"], flood(UDP, 2000, sport=123, dport=80, size=440)
    later = flood(TCP, start=200, dport=80, flags=SYN, seed=5)
    neighbour = traffic.changed(syns, dst=HOST + 1)
    rows = flowsift.attacks(write(tmp_path / "a", syns, answers, neighbour, later))
    assert sorted(rows[["target", "vector", "packets"]].values.tolist()) == [
        [TARGET, "syn-flood", 3000],
        [TARGET, "syn-flood+ntp-reflection", 5000],
        ["198.51.100.8", "syn-flood", 3000],
    ]


def test_a_long_flood_stays_one_incident_and_is_counted_from_samples(tmp_path):
    attack = flood(TCP, 100_000, pps=500, dport=80, flags=SYN)
    (row,) = flowsift.attacks(write(tmp_path / "a", server(20), attack)).itertuples()
    assert row.end - row.start == pytest.approx(200, abs=0.5)
    assert row.packets == pytest.approx(100_000, rel=0.01) and 500 <= row.peak_pps < 550
    assert row.sources == pytest.approx(100_000, rel=0.04)


def test_empty_connections_are_one_flood_until_their_target_gets_a_request(tmp_path):
    def opened(count, pps, start, request):
        syns = flood(TCP, count, pps, start, dport=80, flags=SYN, header=40, seed=start)
        return traffic.connections(traffic.changed(syns, src=9 << 24), 1e-4, request, 0)

    parts = opened(1000, 2000, 0, 0), opened(200, 1, 1, 0), opened(200, 1, 210, 300)
    (row,) = flowsift.attacks(write(tmp_path / "a", *parts)).itertuples()
    assert row.vector == "connection-flood" and row.end - row.start == pytest.approx(210, abs=1)


def test_more_targets_than_are_followed_at_once_are_all_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(finder, "MOST_ONGOING", 2)
    floods = [flood(TCP, start=n, dst=HOST + 256 * n, dport=80, flags=SYN) for n in range(5)]
    assert flowsift.attacks(write(tmp_path / "a", *floods))["packets"].tolist() == [3000] * 5


def test_too_many_at_the_same_moment_get_a_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(finder, "MOST_ONGOING", 2)
    floods = [flood(TCP, dst=HOST + 256 * n, dport=80, flags=SYN) for n in range(5)]
    assert len(flowsift.attacks(write(tmp_path / "a", *floods))) == 2
    assert "more than 2 targets were hit at once" in caplog.text


def test_ordinary_traffic_gives_the_header_alone(tmp_path):
    half = server()[server()["dst"] == HOST]
    hurried = traffic.changed(half, time=half["time"] / 100)
    files = [write(tmp_path / str(n), each) for n, each in enumerate((server(), half, hurried))]
    rows = flowsift.attacks([*files, SAMPLE / "apps"], tmp_path / "out.csv")
    assert rows.empty and rows["packets"].dtype == np.int64
    assert (tmp_path / "out.csv").read_text() == ",".join(rows.columns) + "\n"


def test_a_quiet_capture_excuses_its_target_s_habit_and_nothing_else(tmp_path):
    habit = flood(UDP, 1000, dport=9000, size=100)
    quiet = write(tmp_path / "quiet", habit)
    assert len(flowsift.attacks(quiet)) == 1
    for traffic_, incidents in (
        (flood(UDP, 1200, dport=9000, size=100, seed=3), 0),
        (flood(UDP, 5000, dport=9000, size=100, seed=3), 1),
        (traffic.changed(habit, dst=HOST + 1), 1),
        (flood(TCP, 1000, dport=80, flags=SYN), 1),
    ):
        assert len(flowsift.attacks(write(tmp_path / "new", traffic_), quiet=quiet)) == incidents


def test_a_filter_finds_its_packets_behind_a_vlan_tag(tmp_path):
    def tagged(number):
        source = f"11.0.{number // 256}.{number % 256}"
        syn = wire.ip(source, TARGET, 6, wire.tcp(number, 80, 0, 0, 2))
        return number / 10_000, wire.MACS + b"\x81\x00\x00\x07\x08\x00" + syn

    (file := tmp_path / "a").write_bytes(wire.pcap(map(tagged, range(1024, 3024)), link=1))
    (expression,) = flowsift.attacks(file)["filter"]
    assert "vlan" in expression
    assert not shutil.which("tcpdump") or matched(file, expression) == 2000


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", b"\xd4\xc3\xb2\xa1\x02"])
def test_what_is_no_capture_is_refused_by_name(content, tmp_path):
    (file := tmp_path / "odd.pcap").write_bytes(content)
    for given in ({"captures": file}, {"captures": SAMPLE / "flood.pcap.gz", "quiet": file}):
        with pytest.raises(InputError, match=r"odd\.pcap: "):
            flowsift.attacks(**given)


def test_nftables_takes_every_rule(tmp_path):
    """It only checks them, in a network namespace of its own."""
    check = ["unshare", "--net", "--map-root-user", "nft", "--check"]
    if not shutil.which("nft") or subprocess.run([*check, "table inet t"]).returncode:
        pytest.skip("nftables is not installed, or cannot have a namespace")
    files = [write(tmp_path / f"{n}{v6}", server(), FLOODS[n], ipv6=v6) for n, v6 in CASES]
    rules = flowsift.attacks(files)["nftables"]
    assert len(rules) == len(CASES)
    (tmp_path / "rules").write_text("table inet t { chain c {\n" + "\n".join(rules) + "\n}\n}\n")
    subprocess.run([*check, "--file", tmp_path / "rules"], check=True)
