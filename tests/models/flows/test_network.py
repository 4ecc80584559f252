import numpy as np
import pytest
import torch

from flowsift.compute.probabilities import softmax
from flowsift.models.flows.fitness import Objective, Scorer
from flowsift.models.flows.network import Elm, fit_scaling, layer_inputs, scale
from flowsift.models.flows.polish import gradients

RANDOM = np.random.default_rng(0)
FEATURES = (RANDOM.normal(size=(7, 9000)) * 10.0 ** RANDOM.integers(6, size=(7, 1))).astype(
    np.float32
)


@pytest.mark.parametrize(("sigmoid", "wave"), [(False, 2), (True, 0)])
def test_the_compiled_network_is_the_plain_one(sigmoid, wave):
    shapes = (13, 15 if wave else 8), (3, 14)
    hidden, output = (RANDOM.normal(size=shape).astype(np.float32) for shape in shapes)
    elm = Elm(fit_scaling(FEATURES, True), hidden, output, True, sigmoid, wave)
    units = hidden @ layer_inputs(elm.scale(FEATURES), wave).T
    units = 1 / (1 + np.exp(-units)) if sigmoid else units.clip(0)
    probabilities = elm.probabilities(FEATURES)
    np.testing.assert_allclose(
        probabilities, softmax((output[:, :-1] @ units + output[:, -1:]).T), atol=2e-5
    )
    np.testing.assert_array_equal(
        elm.probabilities(FEATURES[:, 8500:8501]), probabilities[8500:8501]
    )


def test_a_wave_rises_and_falls_once_a_period():
    scaled = np.array([[-1, 0, 0.5, 1, 2]], np.float32)
    assert layer_inputs(scaled, 2).T.tolist() == [*scaled.tolist(), [1, -1, 0, 1, -1], [1] * 5]


@pytest.mark.parametrize("sigmoid", [False, True])
def test_the_polish_s_gradient_is_autograd_s(sigmoid):
    first, second, rows = (
        torch.tensor(RANDOM.normal(size=shape), dtype=torch.float32)
        for shape in ((9, 6), (3, 10), (40, 6))
    )
    labels = RANDOM.integers(3, size=40)
    found = gradients(first, second, rows, labels, sigmoid)
    hidden = rows @ first.requires_grad_().T
    hidden = hidden.sigmoid() if sigmoid else hidden.relu()
    scores = hidden @ second.requires_grad_()[:, :-1].T + second[:, -1]
    torch.nn.functional.cross_entropy(scores, torch.tensor(labels)).backward()
    torch.testing.assert_close(found, (first.grad, second.grad))


def test_scaling():
    logs = np.sign(FEATURES) * np.log1p(abs(FEATURES))
    np.testing.assert_allclose(
        scale(FEATURES, fit_scaling(FEATURES, True), True),
        (logs - logs.mean(1, keepdims=True)) / logs.std(1, keepdims=True),
        atol=0.02,
    )
    odd = np.array(
        [[2, 4, 6, np.inf, -np.inf, np.nan], [5, 5, 5, 5, 5, 5], [np.nan] * 6], np.float32
    )
    assert scale(odd, fit_scaling(odd, False), False).tolist() == [
        [0, 0.5, 1, 1, 0, 0],
        [0] * 6,
        [0] * 6,
    ]


def objective(ridge, features=5, hidden=9):
    inputs = np.c_[RANDOM.random((3000, features)), np.ones(3000)].astype(np.float32)
    return Objective(
        inputs,
        (inputs[:, :1] > 0.5).astype(np.float32),
        np.ones(3000, np.float32),
        hidden,
        True,
        ridge,
    )


def test_the_paper_s_particle():
    assert objective(None, 51, 117).dimensions == 6084
    goal = objective(None)
    (particle,) = particles = goal.start(1, RANDOM)
    outputs = 1 / (1 + np.exp(-goal.inputs[:, :5] @ particle[:45].reshape(9, 5).T)) @ particle[45:]
    assert Scorer(goal)(particles)[0] == pytest.approx(
        ((outputs - goal.targets[:, 0]) ** 2).mean(), rel=1e-4
    )


def test_solved_weights_are_scored_on_rows_that_the_solve_did_not_see():
    goal = objective(1e-3)
    particles = goal.start(1, RANDOM)
    units = np.c_[1 / (1 + np.exp(-goal.inputs @ particles[0].reshape(9, 6).T)), np.ones(3000)]
    weights = np.linalg.solve(
        units[:1500].T @ units[:1500] / 1500 + 1e-3 * np.eye(10),
        units[:1500].T @ goal.targets[:1500] / 1500,
    )
    assert Scorer(goal)(particles)[0] == pytest.approx(
        ((units[1500:] @ weights - goal.targets[1500:]) ** 2).mean(), rel=1e-3
    )


@pytest.mark.parametrize("ridge", [None, 1e-3])
def test_a_swarm_scored_as_batched_products_scores_the_same(ridge):
    scorer = Scorer(objective(ridge))
    particles = scorer.objective.start(6, RANDOM)
    np.testing.assert_allclose(
        scorer.score_together(torch.tensor(particles)), scorer(particles), rtol=1e-3
    )
