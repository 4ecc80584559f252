"""What every expert must do, built in or registered by another package."""

import numpy as np
import pytest
import torch
import xgboost

from flowsift import experts
from flowsift.compute.probabilities import softmax
from flowsift.config import MaskConfig
from flowsift.data.sessions.views import Sessions
from flowsift.experts.layers import OneHotConv
from flowsift.experts.trees import _features
from flowsift.io.checkpoints import Checkpoint


@pytest.fixture(scope="module")
def rows(sample_sessions):
    data = sample_sessions.rows
    sessions = Sessions.from_table(data.table, MaskConfig())[::8]
    sessions.names[:, 0] = 97 + data.labels[::8]
    return sessions, data.labels[::8]


def trained(name, sessions, labels):
    expert = experts.create(name, 7)  # one class never occurs
    if isinstance(expert, experts.FittedExpert):
        expert.state = expert.fit(sessions, labels, seed=1)
        return expert
    torch.manual_seed(1)
    module, inputs = expert.build(), torch.tensor(expert.inputs(sessions))
    optimizer = torch.optim.Adam(module.parameters(), 3e-4)
    for _ in range(3):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(inputs), torch.tensor(labels)).backward()
        optimizer.step()
    expert.state = {key: value.numpy() for key, value in module.state_dict().items()}
    return expert


@pytest.mark.parametrize("name", experts.names())
def test_the_contract(name, rows):
    sessions, labels = rows
    before = {key: view.copy() for key, view in sessions.arrays().items()}
    expert = trained(name, sessions, labels)
    scores = expert.scores(sessions)
    assert scores.shape == (len(labels), 7) and scores.dtype == np.float32 and expert.cost_us > 0
    # Class sizes alone would give a row's own label no more than another row's.
    logs = np.log(softmax(scores))[:, labels]
    assert logs.diagonal().mean() > logs.mean() + 0.002, "it learns from the rows"
    np.testing.assert_allclose(
        expert.scores(sessions[5:6]), scores[5:6], atol=1e-4, err_msg="rows are independent"
    )
    np.testing.assert_allclose(
        trained(name, sessions, labels).scores(sessions),
        scores,
        atol=1e-4,
        err_msg="a seed gives one model",
    )

    reloaded = experts.create(name, 7)
    reloaded.state = Checkpoint.from_bytes(Checkpoint(expert.state, {}).to_bytes()).arrays
    np.testing.assert_array_equal(reloaded.scores(sessions), scores)

    blank = Sessions(*(np.zeros_like(view) for view in sessions[:2].arrays().values()))
    assert np.isfinite(expert.scores(blank)).all() and expert.scores(sessions[:0]).shape == (0, 7)
    assert all(np.array_equal(view, before[key]) for key, view in sessions.arrays().items()), (
        "it leaves its input alone"
    )


@pytest.mark.parametrize(
    ("name", "count"),
    {
        "2d-cnn": 3_284_884,
        "1d-cnn": 5_840_788,
        "hast-1": 138_356,
        "hast-2": 2_430_276,
        "sam": 822_292,
    }.items(),
)
def test_the_published_sizes(name, count):
    assert (
        sum(parameter.numel() for parameter in experts.create(name, 20).build().parameters())
        == count
    )


def test_look_ups_are_a_convolution_over_one_hot_bytes():
    layer, rows = OneHotConv(8, 5), torch.randint(256, (3, 40))
    one_hot = torch.nn.functional.one_hot(rows, 256).float().transpose(1, 2)
    torch.testing.assert_close(
        layer(rows),
        torch.nn.functional.conv1d(
            one_hot, layer.weight.view(5, 256, 8).permute(2, 1, 0), layer.bias
        ),
    )


def test_the_sequence_network_predicts_without_torch_as_it_does_with_it(rows):
    sessions, labels = rows
    expert = trained("sequence", sessions, labels)
    by_torch = experts.NetworkExpert.scores(expert, sessions)
    np.testing.assert_allclose(expert.scores(sessions), by_torch, atol=1e-4)


@pytest.mark.parametrize("depth", [1, 5, 10])
def test_our_walk_of_the_trees_agrees_with_xgboost(sample_sessions, depth, monkeypatch):
    monkeypatch.setattr("flowsift.data.masks.rare.FEWEST_SESSIONS", 1)
    sessions = Sessions.from_table(sample_sessions.rows.table, MaskConfig())
    sessions = sessions[np.arange(601) % len(sessions)]  # two blocks and part of a third
    labels = np.random.default_rng(0).integers(3, size=len(sessions))
    expert = experts.create("trees", 3, {"rounds": 8, "columns": 1, "depth": depth})
    expert.state = expert.fit(sessions, labels, 0)
    theirs = xgboost.XGBClassifier(
        n_estimators=8,
        max_depth=expert.options.depth,
        min_child_weight=expert.options.min_weight,
        base_score=0.5,
    )
    np.testing.assert_allclose(
        softmax(expert.scores(sessions)),
        theirs.fit(_features(sessions), labels).predict_proba(_features(sessions)),
        atol=1e-5,
    )
