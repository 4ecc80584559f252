"""The whole training of an ELM: scaling, feature selection, the swarm, polish and calibration."""

from dataclasses import dataclass, replace

import numpy as np

from flowsift.compute.probabilities import fit_scales, softmax
from flowsift.config import ElmConfig
from flowsift.data.groups import balanced_sample, sample_weights
from flowsift.errors import InputError
from flowsift.models.flows.fitness import Objective, Scorer
from flowsift.models.flows.network import Elm, fit_scaling, layer_inputs, scale
from flowsift.models.flows.polish import Layers, polish
from flowsift.models.flows.search import converged_at, search
from flowsift.models.flows.selection import Selection, select_features
from flowsift.models.record import SwarmRecord
from flowsift.models.runtime import Runtime

_SHIFT_MARGIN = 1e-3
_SHARPNESS = 5.0  # turns outputs fitted to 0 and 1 into logits
_REFIT_SHARE = 0.4  # of the polish's steps, step size and noise


def hidden_units(config: ElmConfig, classes: int) -> int:
    return config.hidden or min(20 + 6 * classes, 256)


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


@dataclass
class FittedElm:
    elm: Elm
    swarm: SwarmRecord
    validation: np.ndarray  # probabilities of the validation rows, before any were learnt from


def fit_elm(
    config: ElmConfig,
    features: np.ndarray,
    labels: np.ndarray,
    is_validation: np.ndarray,
    seed: int,
    runtime: Runtime,
    benign: int | None = None,
) -> FittedElm:
    """`benign` is the class that `false_alarms` is about."""
    logarithm, sigmoid = config.scaling == "log", config.activation == "sigmoid"
    scaling = fit_scaling(features[:, ~is_validation], logarithm)
    inputs = layer_inputs(scale(features, scaling, logarithm), config.wave)
    training, truth = inputs[~is_validation], labels[~is_validation]
    weights = _class_weights(labels, config.class_weight)
    layers, curve = _swarm(config, training, truth, int(labels.max()) + 1, seed, runtime)
    if config.polish_steps:
        layers = layers[0], layers[1] * _SHARPNESS
        layers = polish(layers, training, truth, weights[~is_validation], config, seed)

    validation, answers = features[:, is_validation], labels[is_validation]
    elm = Elm(scaling, *layers, logarithm, sigmoid, config.wave)
    scores = elm.scores(validation)
    (factor,) = fit_scales(scores[None], answers, 1.0 if config.polish_steps else 10.0)
    shift = np.zeros(len(layers[1]), np.float32)
    if config.false_alarms:
        shift[benign] = _benign_shift(scores * factor, answers, benign, config.false_alarms)
    elif config.polish_steps and config.refit:
        layers = polish(layers, inputs, labels, weights, config, seed, _REFIT_SHARE)
    output = layers[1] * factor
    output[:, -1] += shift
    elm = replace(elm, hidden=layers[0], output=output)
    swarm = SwarmRecord(fitness=curve, converged_at=converged_at(curve))
    return FittedElm(elm, swarm, softmax(scores * factor + shift))


def _swarm(
    config: ElmConfig,
    inputs: np.ndarray,
    labels: np.ndarray,
    classes: int,
    seed: int,
    runtime: Runtime,
) -> tuple[Layers, list[float]]:
    """The best particle's layers, with an output for each class."""
    outputs = slice(1, None) if classes == 2 else slice(None)  # two classes need one
    whole = Objective(
        inputs,
        np.ascontiguousarray(np.eye(classes, dtype=np.float32)[labels, outputs]),
        _class_weights(labels, config.class_weight),
        hidden_units(config, classes),
        config.activation == "sigmoid",
        None if config.output == "carried" else config.ridge,
    )
    rows = balanced_sample(labels, config.swarm.rows, np.random.default_rng(seed))
    weights = whole.weights[rows] * sample_weights(labels, rows)
    weights = (weights / weights.mean()).astype(np.float32)
    sample = replace(whole, inputs=inputs[rows], targets=whole.targets[rows], weights=weights)
    score = runtime.scorer(sample) if runtime.scorer else Scorer(sample, runtime.device)
    with runtime.progress("Swarming", config.swarm.iterations + 1, "fitness") as hooks:
        particle, curve = search(sample, score, config.swarm, seed, hooks)
    first, second = Scorer(whole).layers(particle)
    if classes == 2:
        second[0, -1] -= 0.5
        second = np.concatenate([-second, second])
    return (first, second), curve


def _benign_shift(scores: np.ndarray, labels: np.ndarray, benign: int | None, rate: float) -> float:
    """The threshold goes into the benign class's bias, so the label stays the likeliest class."""
    if benign is None or not (labels == benign).any():
        raise InputError("elm.false_alarms needs validation rows of a class named in data.benign")
    own = scores[labels == benign]
    margins = np.delete(own, benign, axis=1).max(axis=1) - own[:, benign]
    return float(np.quantile(margins, 1 - rate, method="higher")) + _SHIFT_MARGIN


def _class_weights(labels: np.ndarray, power: float) -> np.ndarray:
    weights = np.bincount(labels)[labels] ** -float(power)
    return (weights / weights.mean()).astype(np.float32)
