"""A session's neighbours, on apps that share a server."""

import numpy as np
import pandas as pd
import pytest

import flowsift
from flowsift.config import load_config
from flowsift.data.sessions.clients import Timeline
from flowsift.io.storage import Location
from flowsift.models.kinds import fit_model
from flowsift.models.prediction import Prediction
from flowsift.models.sessions.neighbours import SURE
from flowsift.models.store import PackedModel, load_model
from flowsift.workflows.training_data import read_training_data
from sequences import sequences

ALONE = ["ensemble.context=false"]
LATER = sequences(1, captures=5)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("context")
    sequences(0).to_parquet(folder / "train.parquet")
    loaded = read_training_data(folder / "train.parquet", load_config("fast"))
    fitted = fit_model(loaded.split(), loaded.config)
    fitted.training["background"] = []
    PackedModel.of(fitted).write(Location.of(folder / "model"))
    return folder / "model"


def verdicts(model, rows, **options):
    return flowsift.classify(model, rows, **options)[["label", "confidence", "unknown"]]


def test_neighbours_settle_what_a_session_cannot(model):
    alone, together = verdicts(model, LATER, settings=ALONE), verdicts(model, LATER)
    assert (alone["label"] == LATER["label"]).mean() < 0.7
    assert (together["label"] == LATER["label"]).mean() > 0.97


def test_a_session_that_is_sure_by_itself_keeps_its_label(model):
    def last_label(confidence):
        rest = 1 - confidence
        guesses = np.float32([[1, 0, 0, 0]] * 20 + [[rest, confidence, 0, 0]])
        alone = Prediction.of(guesses, lambda labels: -np.ones(len(labels)), np.zeros(21, int))
        timeline = Timeline(np.ones(21, int), np.arange(21.0), np.zeros((21, 2)))
        return (
            load_model(Location.of(model)).new_neighbourhood().revised(timeline, alone).labels[-1]
        )

    assert (last_label(0.6), last_label(SURE + 0.001)) == (0, 1)


def test_later_sessions_and_other_clients_have_no_say(model):
    whole = verdicts(model, LATER)
    for part in (slice(0, 6), slice(24, 30)):
        assert whole[part].reset_index(drop=True).equals(verdicts(model, LATER[part]))


def test_the_address_groups_sessions_and_is_no_feature(model):
    by_address = LATER.assign(src_ip=[f"10.0.0.{row // 12}" for row in LATER.index], capture="all")
    assert verdicts(model, by_address).equals(verdicts(model, LATER))
    nobody = LATER.drop(columns="capture")
    assert verdicts(model, nobody).equals(verdicts(model, LATER, settings=ALONE))


def test_batches_change_nothing_and_what_is_remembered_is_bounded(model, tmp_path, monkeypatch):
    LATER.to_parquet(file := tmp_path / "later.parquet")
    whole = verdicts(model, file)
    monkeypatch.setattr("flowsift.data.readers.sequences._ROWS_AT_ONCE", 1)
    assert verdicts(model, file).equals(whole)
    monkeypatch.setattr("flowsift.models.sessions.context._REMEMBERED", 2)
    assert not verdicts(model, file)["confidence"].equals(whole["confidence"])


def test_an_explanation_says_when_the_neighbours_decided(model):
    rows, alone = (
        flowsift.classify(model, LATER, explain=True),
        verdicts(model, LATER, settings=ALONE),
    )
    says_so = rows["explanation"].str.startswith("its neighbours decided")
    assert says_so.any() and says_so.equals(rows["label"] != alone["label"])


def test_evaluate_gives_three_scores(model, tmp_path):
    LATER.to_parquet(tmp_path / "later.parquet")
    result = flowsift.evaluate(model, tmp_path / "later.parquet")
    scores = result["context"]
    assert scores["alone"] <= scores["mixed"] < scores["as_recorded"]
    assert scores["as_recorded"] == pytest.approx(result["accuracy"])


def test_neighbours_give_away_an_unknown_app_s_ordinary_sessions(model):
    rows = pd.concat([LATER, sequences(2, ["game"], 5)], ignore_index=True)
    is_new, is_shared = rows["label"] == "game", rows.index % 2 == 1
    alone, together = (verdicts(model, rows, settings=each)["unknown"] for each in (ALONE, []))
    assert alone[is_new & ~is_shared].all() and alone[is_new & is_shared].mean() < 0.3
    assert together[is_new].mean() > 0.9 and together[~is_new].mean() < 0.08
