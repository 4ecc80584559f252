"""The whole training of an ELM: scaling, feature selection, the swarm, polish and calibration."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from flowsift.checkpoint import Hooks
from flowsift.config import ElmConfig
from flowsift.data.splits import balanced_sample
from flowsift.elm.fitness import Objective, Scorer
from flowsift.elm.network import Elm, fit_scaling, scale
from flowsift.elm.polish import polish
from flowsift.elm.search import Score, search
from flowsift.elm.selection import Selection, select_features
from flowsift.errors import InputError
from flowsift.prediction import fit_scales

_SHIFT_MARGIN = 1e-3


def hidden_units(config: ElmConfig, classes: int) -> int:
    return config.hidden or min(48 + 8 * classes, 256)


def choose_features(
    config: ElmConfig,
    names: list[str],
    features: np.ndarray,
    labels: np.ndarray,
    is_validation: np.ndarray,
    seed: int,
) -> Selection:
    logarithm = config.scaling == "log"
    scaled = scale(features, fit_scaling(features[:, ~is_validation], logarithm), logarithm)
    selection = select_features(names, scaled.T, labels, is_validation, config.selection, seed)
    if not selection.kept:
        raise InputError("every feature column holds one value in the training rows")
    return selection


def fit_elm(
    config: ElmConfig,
    features: np.ndarray,
    labels: np.ndarray,
    is_validation: np.ndarray,
    seed: int,
    *,
    benign: int | None = None,
    scorer: Callable[[Objective], Score] = Scorer,
    hooks: Hooks | None = None,
) -> tuple[Elm, list[float]]:
    """The network, and the swarm's best fitness by iteration.

    `benign` is the class that `false_alarms` is about.
    """
    logarithm, sigmoid, carried = (
        config.scaling == "log",
        config.activation == "sigmoid",
        config.output == "carried",
    )
    training, truth, classes = (
        features[:, ~is_validation],
        labels[~is_validation],
        int(labels.max()) + 1,
    )
    scaling = fit_scaling(training, logarithm)
    inputs = np.ones((len(truth), len(features) + 1), np.float32)
    inputs[:, :-1] = scale(training, scaling, logarithm).T
    targets = np.eye(classes, dtype=np.float32)[truth][
        :, int(classes == 2) :
    ]  # two classes: one output
    whole = Objective(
        inputs,
        np.ascontiguousarray(targets),
        _class_weights(truth, config.class_weight),
        hidden_units(config, classes),
        sigmoid,
        None if carried else config.ridge,
    )
    rows = balanced_sample(truth, config.swarm.rows, np.random.default_rng(seed))
    sample = replace(
        whole,
        inputs=inputs[rows],
        targets=targets[rows],
        weights=_class_weights(truth[rows], config.class_weight),
    )
    particle, curve = search(sample, scorer(sample), config.swarm, seed, hooks or Hooks())

    first, second = Scorer(whole).layers(particle)
    if classes == 2:
        second[0, -1] -= 0.5
        second = np.concatenate([-second, second])
    if config.polish_steps:
        first, second = polish((first, second), inputs, truth, whole.weights, config, seed)
    elm = Elm(scaling, first, second, logarithm, sigmoid)
    validation, answers = features[:, is_validation], labels[is_validation]
    second = (
        second
        * fit_scales(elm.scores(validation)[None], answers, 1.0 if config.polish_steps else 10.0)[0]
    )
    if config.false_alarms:
        if benign is None or not (answers == benign).any():
            raise InputError(
                "elm.false_alarms needs validation rows of a class named in data.benign"
            )
        # The threshold goes into the benign class's bias, so the label stays the likeliest class.
        scores = replace(elm, output=second).scores(validation[:, answers == benign])
        margins = np.delete(scores, benign, axis=1).max(axis=1) - scores[:, benign]
        second[benign, -1] += (
            np.quantile(margins, 1 - config.false_alarms, method="higher") + _SHIFT_MARGIN
        )
    return replace(elm, output=second), curve


def _class_weights(labels: np.ndarray, power: float) -> np.ndarray:
    weights = np.bincount(labels)[labels] ** -float(power)
    return (weights / weights.mean()).astype(np.float32)
