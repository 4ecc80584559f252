"""What someone who is handed a model, a report or a data set can get out of it."""

import random

import numpy as np
import pyarrow.parquet as pq
import pytest

import flowsift
import wire
from flowsift.config import load_config
from flowsift.data.masks.rare import without_rare_fragments, without_rare_values
from flowsift.experts.bag import token
from flowsift.models.kinds import fit_model
from flowsift.workflows.training_data import read_training_data

HOST, SHARED_HOST = "payroll.corp-internal.example", "tracker.shared-by-all.example"
PASSWORD, COOKIE = b"Tr0ub4dor&3-horse", b"kq8vz-mw3xj-pl7rt-9"
UNHEARD_OF = b"\x99hunter-two-is-my-pin\x98"  # in a protocol that no mask knows
COMMON = b"KEEPALIVE please"


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    """300 sessions. Each secret is in five of them, and the host's name in a hundred."""
    folder, dice = tmp_path_factory.mktemp("private"), random.Random(0)

    def opening(label, number):
        if number >= 90:
            return b"GET / HTTP/1.1\r\nHost: %s\r\n\r\n" % SHARED_HOST.encode()
        if label == "web":
            cookie = COOKIE if number < 5 else dice.randbytes(4).hex().encode()
            return b"GET / HTTP/1.1\r\nHost: %s\r\nCookie: id=%s\r\n\r\n" % (HOST.encode(), cookie)
        if label == "ftp":
            return b"USER anna\r\nPASS %s\r\n" % (PASSWORD if number < 5 else b"guest")
        return COMMON + (UNHEARD_OF if number < 5 else dice.randbytes(22))

    for label in ("web", "ftp", "custom"):
        packets = [
            packet
            for number in range(100)
            for packet in wire.conversation(
                opening(label, number), dice.randbytes(9 + number), ports=(4000 + number, 80)
            )
        ]
        (folder / label).mkdir()
        (folder / label / "1.pcap").write_bytes(wire.pcap(packets))
    return folder


@pytest.fixture(scope="module")
def ensemble(captures):
    config = load_config("fast", ["ensemble.epochs=1"])
    return fit_model(read_training_data(captures, config, "none").split(), config).ensemble


def known_grams(ensemble, text):
    grams = [token(3, int.from_bytes(text[at : at + 4])) for at in range(len(text) - 3)]
    return int(np.isin(grams, ensemble.members["ngrams"].state["tokens"]).sum())


@pytest.mark.parametrize("secret", [PASSWORD, COOKIE, UNHEARD_OF, HOST.encode()])
def test_no_fragment_of_a_secret_has_weights(ensemble, secret):
    assert known_grams(ensemble, COMMON) > 3
    assert known_grams(ensemble, secret) == 0


def test_a_name_has_only_tokens_of_the_whole(ensemble):
    assert len(ensemble.members["name"].state["tokens"]) == 2 * 4  # too few to chain into letters


def test_sketches_and_trees_get_nothing_that_few_rows_hold():
    payload = np.zeros((20, 784), np.uint8)
    payload[:, :6], payload[:7, 10:16] = list(b"common"), list(b"secret")
    for kept in (without_rare_fragments(payload), without_rare_values(payload)):
        assert (kept[:, :6] == payload[:, :6]).all() and not kept[:, 6:].any()


def test_a_data_set_holds_no_credentials(captures, tmp_path):
    flowsift.prepare(captures, tmp_path)
    rows = pq.read_table(list(tmp_path.glob("shards/*.parquet"))).to_pylist()
    stored = b"".join(bytes(row["payload"] + row["heads"]) for row in rows)
    assert COMMON in stored and PASSWORD[:5] not in stored and COOKIE[:5] not in stored


def test_background_servers_are_not_named_when_names_are_masked(captures, tmp_path):
    settings = ["data.background=drop", "mask.server_name=true", "ensemble.epochs=1"]
    result = flowsift.train(captures, tmp_path / "dropped", config="fast", settings=settings)
    assert result["dropped"]["background"] > 0
    assert flowsift.evaluate(tmp_path / "dropped", captures)["dropped"]["background"] > 0
    result = flowsift.train(captures, tmp_path / "kept", config="fast", settings=settings[1:])
    assert any("servers that many labels share" in finding for finding in result["audit"])
    for file in tmp_path.glob("*/*"):
        assert SHARED_HOST.encode() not in file.read_bytes(), file
