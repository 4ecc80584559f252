"""The features of a target's windows."""

import numpy as np
import pytest

import scenes
import traffic
from flooding import flood
from flowsift.capture.packets import PacketCounts
from flowsift.capture.targets.features import window_features
from flowsift.floods.finder import read_windows
from flowsift.io.inputs import Input
from scenes import HOST
from traffic import SYN, TCP, UDP


def windows(*parts):
    source = Input.of_bytes("test", traffic.capture(np.concatenate(parts)))
    return np.concatenate(list(read_windows([source], PacketCounts())))


def last(*parts):
    return {name: float(values[-1]) for name, values in window_features(windows(*parts)).items()}


def test_a_window_looks_only_backwards():
    early, late = flood(UDP, 500, size=10), flood(UDP, 20_000, start=6, size=900, seed=2)
    alone = windows(early)
    assert len(alone) > 10 and (windows(early, late)[: len(alone)] == alone).all()


def test_a_steady_rate_is_no_growth_and_a_tenfold_one_is():
    steady = flood(UDP, 2000, pps=100, start=0)
    assert last(steady)["packets"] == pytest.approx(200, rel=0.02)
    assert window_features(windows(steady))["packets_growth"] == pytest.approx(1, abs=0.1)
    assert last(steady, flood(UDP, 1800, start=20, seed=2))["packets_growth"] > 7


@pytest.mark.parametrize("one_way", [False, True])
def test_handshakes_complete_even_if_one_direction_is_seen(one_way):
    syns = flood(TCP, 400, pps=100, dport=80, flags=SYN, header=40)
    real = traffic.connections(syns, 1e-3, 100, 1000)
    seen = last(real[(real["dst"] == HOST) | (not one_way)])
    assert seen["completed"] > 0.95 and seen["waiting"] < 0.05 and seen["held"] == 0
    assert seen["answered"] == pytest.approx(1 - one_way, abs=0.05)
    assert last(syns)["completed"] == 0


def test_connections_are_held_only_if_the_server_never_speaks():
    syns = flood(TCP, 100, dport=80, flags=SYN)
    held, served = (
        window_features(windows(traffic.connections(syns, 1e-3, 9, reply, 3, 2.0)))["held"].max()
        for reply in (0, 9)
    )
    assert held > 90 and served == 0


def test_a_real_target_outlives_more_spoofed_ones_than_there_is_room_for():
    spray = flood(UDP, 300_000, pps=300_000, dst=scenes.Dice(3).peers(300_000, 1e8))
    own = flood(UDP, 1000, pps=500, start=4, seed=2)
    assert last(own, spray)["packets"] == pytest.approx(last(own)["packets"], rel=0.01)
