import gzip
import io

import dpkt
import numpy as np
import pytest

import flowsift
import wire
from flowsift.config import load_config
from flowsift.io.storage import Location
from flowsift.models.kinds import fit_model
from flowsift.models.sessions.ensemble import Agreement
from flowsift.models.store import PackedModel
from helpers import SAMPLE


@pytest.fixture(scope="module")
def model(sample_sessions):
    settings = ["ensemble.experts=[hast-1, sizes, ngrams+sizes]", "ensemble.epochs=2"]
    return fit_model(sample_sessions.split(), load_config(None, settings))


def test_only_each_row_s_chosen_expert_runs(model, sample_sessions, monkeypatch):
    sessions, ran = model.inputs(sample_sessions.rows.table), {}
    for name, member in model.ensemble.members.items():
        monkeypatch.setattr(
            member,
            "scores",
            lambda rows, name=name, real=member.scores: (
                ran.setdefault(name, []).append(len(rows)),
                real(rows),
            )[1],
        )
    wanted = np.where(np.arange(len(sessions)) < 10, 0, 1)
    monkeypatch.setattr(model.ensemble.selector, "votes", lambda *_: np.eye(3)[None, wanted])
    assert model.predict(sessions).expert.tolist() == wanted.tolist()
    assert ran == {"hast-1": [10], "sizes": [len(sessions) - 10]}


def test_training_fits_the_temperatures_of_blends_alone(sample_sessions):
    config = load_config(None, ["ensemble.experts=[ngrams+sizes]", "ensemble.epochs=1"])
    certainty = fit_model(sample_sessions.split(), config).ensemble.state["certainty"]
    assert certainty[Agreement.ALONE] == 1 != certainty[Agreement.UNANIMOUS]


def test_a_reloaded_model_predicts_as_it_did(model, sample_sessions, tmp_path):
    model.predict(model.made_up(1))  # what it caches in use must not be stored
    PackedModel.of(model).write(folder := Location.of(tmp_path))
    reloaded = PackedModel.read(folder).unpack(folder)
    sessions = model.inputs(sample_sessions.rows.table)
    for route in (None, *np.arange(3).repeat(len(sessions)).reshape(3, -1)):
        np.testing.assert_equal(
            vars(reloaded.predict(sessions, route)), vars(model.predict(sessions, route))
        )


def cut(content, snap):
    return wire.pcap(
        [(time - wire.START, frame) for time, frame in dpkt.pcap.Reader(io.BytesIO(content))],
        1,
        snap=snap,
    )


@pytest.mark.parametrize("snap", [54, 96])
def test_a_capture_cut_to_headers_is_labelled_from_its_sizes(apps, tmp_path, snap):
    (tmp_path / "cut.pcap").write_bytes(
        cut(gzip.decompress((SAMPLE / "apps/ssh/ssh-1.pcap.gz").read_bytes()), snap)
    )
    rows = flowsift.classify(apps["model"], tmp_path / "cut.pcap")
    assert rows["label"].tolist() == ["ssh"] * 10 and not rows["unknown"].any()


def test_every_session_keeps_its_row(apps, tmp_path):
    look_up = wire.ip(wire.CLIENT, wire.SERVER, 17, wire.udp(4000, 53, b"query"))
    (tmp_path / "c.pcap").write_bytes(
        wire.pcap(
            [*wire.conversation(), look_up, *wire.conversation(b"a", b"b", ports=(4001, 22))[3:]]
        )
    )
    rows = flowsift.classify(apps["model"], tmp_path / "c.pcap")
    assert rows["reason"].tolist() == ["no payload", "name look-up", ""]
    assert (
        (rows["label"] != "").tolist()
        == rows["confidence"].notna().tolist()
        == [False, False, True]
    )


def test_the_client_s_side_alone_is_judged_by_its_name(sample_sessions):
    ensemble = fit_model(sample_sessions.split(), load_config("fast")).ensemble
    sessions = ensemble.views(sample_sessions.rows.table, load_config().mask)
    ensemble.state["trained"][:], sessions.names[::2, 0], sessions.names[1::2] = True, 97, 0
    sessions.sizes[:, :3] = 500, -900, 80
    assert (ensemble.view_sets(sessions) & 2).all()
    sessions.sizes[:] = abs(sessions.sizes)
    assert (ensemble.view_sets(sessions)[::2] == 4).all()
    assert (ensemble.view_sets(sessions)[1::2] & 2).all()
