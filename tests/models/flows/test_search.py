import numpy as np
import pytest

from flowsift.config import SelectionConfig, SwarmConfig, load_config
from flowsift.data.flows.features import feature_matrix
from flowsift.io.checkpoints import Checkpoint, Hooks
from flowsift.models.flows.fitness import Objective
from flowsift.models.flows.fitting import fit_elm
from flowsift.models.flows.search import search
from flowsift.models.flows.selection import fisher_scores, select_features
from flowsift.models.flows.swarms import MOVES, Swarm, pso
from flowsift.models.kinds import fit_model
from flowsift.models.runtime import Runtime

SHAPE = Objective(np.zeros((1, 4)), np.zeros((1, 1)), np.ones(1), 2, False, 1.0)


def bowl(particles):
    return ((particles - 0.3) ** 2).sum(axis=1)


@pytest.mark.parametrize("algorithm", MOVES)
def test_every_swarm_descends_and_resumes_exactly(algorithm):
    config, saved = SwarmConfig(algorithm=algorithm, particles=20, iterations=100), []
    best, curve = search(
        SHAPE,
        bowl,
        config,
        3,
        Hooks(save=lambda checkpoint: saved.append(checkpoint.to_bytes()), save_every_s=0),
    )
    assert (
        curve == sorted(curve, reverse=True)
        and curve[-1] < curve[0] / 20
        and bowl(best[None])[0] == pytest.approx(curve[-1])
    )
    resumed = search(SHAPE, bowl, config, 3, Hooks(resume=Checkpoint.from_bytes(saved[40])))
    assert resumed[1] == curve and np.array_equal(resumed[0], best)


def test_inertia_falls_and_velocity_is_limited():
    swarm = Swarm.at(np.zeros((1, 2), np.float32))
    for progress, expected in ((0, [0.09, 0.2]), (1, [0.04, 0.2])):
        swarm.velocities = np.array([[0.1, 5]])
        assert pso(swarm, load_config("paper").elm.swarm, progress, np.random.default_rng(0))[
            0
        ] == pytest.approx(expected)


def test_fisher_score_by_hand():
    # Means 1 and 5 about 3 give 16 between the classes; variances of 1 give 4 within them.
    assert fisher_scores(np.array([[0.0], [2], [4], [6]]), np.array([0, 0, 1, 1])).tolist() == [4]


def test_elimination_keeps_what_matters_only_together_and_says_why_the_rest_went():
    inputs = np.random.default_rng(0).normal(size=(3000, 7)).astype(np.float32)
    inputs[:, 6] = 1
    arguments = (
        list("abcdefg"),
        inputs,
        (inputs[:, 1] * inputs[:, 4] > 0).astype(int),
        np.arange(3000) % 4 == 0,
    )
    selection = select_features(*arguments, SelectionConfig(keep=0.1, rounds=0, tolerance=0.05), 0)
    assert (
        selection.kept == ["b", "e"]
        and selection.removed["g"] == "constant"
        and "eliminated in round" in selection.removed["a"]
    )
    assert (
        "Fisher score"
        in select_features(*arguments, SelectionConfig(keep=1, fisher_cut=0.3), 0).removed["c"]
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_fisher_cut_spares_the_best_feature_that_elimination_left(seed):
    random = np.random.default_rng(seed)
    inputs, labels = random.random((300, 6), np.float32), random.integers(2, size=300)
    config = SelectionConfig(keep=0.3, rounds=1, steps=0, tolerance=1, fisher_cut=0.3)
    selection = select_features(list("abcdef"), inputs, labels, np.arange(300) < 90, config, 0)
    assert len(selection.kept) == 1
    assert sum("eliminated" in why for why in selection.removed.values()) == 4


@pytest.fixture(scope="module")
def overlapping():
    labels = np.arange(12_000) % 2
    return (
        np.random.default_rng(0).normal(labels, 1, (3, 12_000)).astype(np.float32),
        labels,
        np.arange(12_000) % 3 == 0,
    )


@pytest.mark.parametrize("settings", [["elm.polish_steps=300"], ["elm.polish_steps=0"]])
def test_probabilities_are_calibrated(overlapping, settings):
    features, labels, held = overlapping
    config = load_config(None, ["elm.swarm.iterations=1", *settings]).elm
    probabilities = fit_elm(config, features, labels, held, 0, Runtime()).elm.probabilities(
        features
    )
    accuracy = (probabilities.argmax(axis=1) == labels).mean()
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.02)


def test_a_false_alarm_rate_becomes_the_threshold(overlapping):
    features, labels, held = overlapping
    config = load_config(
        None, ["elm.swarm.iterations=1", "elm.polish_steps=100", "elm.false_alarms=0.02"]
    ).elm
    flagged = (
        fit_elm(config, features, labels, held, 0, Runtime(), benign=0)
        .elm.probabilities(features)
        .argmax(axis=1)
    )
    assert 0.015 < flagged[held & (labels == 0)].mean() <= 0.02


def test_validation_scores_come_from_before_those_rows_are_learnt(overlapping):
    quick = ["elm.swarm.iterations=1", "elm.polish_steps=100"]
    refitted, plain = (
        fit_elm(load_config(None, [*quick, f"elm.refit={refit}"]).elm, *overlapping, 0, Runtime())
        for refit in (True, False)
    )
    np.testing.assert_array_equal(refitted.validation, plain.validation)
    assert not np.array_equal(refitted.elm.hidden, plain.elm.hidden)


def test_the_paper_preset_learns(sample_flows):
    parts = sample_flows.split()
    model = fit_model(
        parts,
        load_config(
            "paper", ["elm.swarm.iterations=60", "elm.swarm.particles=30", "elm.selection.steps=2"]
        ),
    )
    assert (
        model.elm.hidden.shape[0] == 117
        and (
            model.elm.probabilities(feature_matrix(parts.test.table, model.schema.columns)).argmax(
                axis=1
            )
            == parts.test.labels
        ).mean()
        > 0.6
    )
