"""Feature selection as published: backward elimination with a small network, and Fisher scores."""

import itertools
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flowsift.compute.torch_threads import one_thread
from flowsift.config import SelectionConfig
from flowsift.data.groups import balanced_sample

_LAYERS = (64, 32, 16)
_BATCH, _FIRST_STEPS, _LATER_STEPS = 128, 1000, 300
_CANDIDATES_AT_ONCE = 128


@dataclass
class Selection:
    kept: list[str]
    removed: dict[str, str] = field(default_factory=dict)  # and why
    fisher: dict[str, float] = field(default_factory=dict)
    curve: list[tuple[int, float]] = field(
        default_factory=list
    )  # features left, validation accuracy


def fisher_scores(inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each column, the scatter between classes over the scatter within them."""
    between = within = np.zeros(inputs.shape[1])
    mean = inputs.mean(axis=0, dtype=np.float64)
    for label in np.unique(labels):
        own = inputs[labels == label]
        between = between + len(own) * (own.mean(axis=0, dtype=np.float64) - mean) ** 2
        within = within + len(own) * own.var(axis=0, dtype=np.float64)
    return between / np.maximum(within, 1e-12)


def select_features(
    names: list[str],
    inputs: np.ndarray,
    labels: np.ndarray,
    is_validation: np.ndarray,
    config: SelectionConfig,
    seed: int,
) -> Selection:
    """`inputs` is rows × features, scaled."""
    training = inputs[~is_validation]
    scores = fisher_scores(training, labels[~is_validation])
    varies = (training != training[0]).any(axis=0)
    selection = Selection(
        list(itertools.compress(names, varies)),
        fisher=dict(zip(names, scores.tolist(), strict=True)),
    )
    selection.removed = dict.fromkeys(itertools.compress(names, ~varies), "constant")
    if config.keep < 1 and len(selection.kept) > 1:
        _eliminate(selection, inputs[:, varies], labels, is_validation, config, seed)
    left = [name for name in selection.kept if name not in selection.removed]
    best = max(left, key=selection.fisher.__getitem__, default=None)
    for name in left:
        if selection.fisher[name] < config.fisher_cut and name != best:
            selection.removed[name] = (
                f"Fisher score {selection.fisher[name]:.3f} is below {config.fisher_cut}"
            )
    selection.kept = [name for name in selection.kept if name not in selection.removed]
    return selection


def _eliminate(
    selection: Selection,
    inputs: np.ndarray,
    labels: np.ndarray,
    is_validation: np.ndarray,
    config: SelectionConfig,
    seed: int,
) -> None:
    trial = _Trial(inputs, labels, is_validation, config.rows, seed)
    mask = torch.ones(inputs.shape[1])
    train_one = one_thread()(trial.train)
    network = train_one(trial.start(), mask[None], _FIRST_STEPS, 3e-3)
    first_accuracy = accuracy = trial.measure(network, mask[None])[0].item()
    selection.curve.append((len(mask), accuracy))
    surplus = len(mask) - max(round(config.keep * len(mask)), 1)
    for number, batch in enumerate(
        np.array_split(np.arange(surplus), min(config.rounds or surplus, surplus) or 1), 1
    ):
        # A round's candidates are copies of the network, each blind to one more feature.
        features, results = mask.nonzero()[:, 0], []
        for part in features.split(_CANDIDATES_AT_ONCE):
            masks = mask * (1 - functional.one_hot(part, len(mask)))
            results.append(trial.measure(trial.train(network, masks, config.steps, 1e-3), masks))
        accuracies, losses = torch.cat(results, 1).numpy()
        least_missed = np.lexsort((losses, -accuracies))[: len(batch)]
        mask = mask.index_fill(0, features[least_missed], 0)
        network = train_one(network, mask[None], _LATER_STEPS, 1e-3)
        changes, accuracy = accuracy - accuracies, trial.measure(network, mask[None])[0].item()
        if not len(batch) or accuracy < first_accuracy - config.tolerance:
            return
        selection.curve.append((int(mask.sum()), accuracy))
        for place in least_missed:
            why = (
                f"eliminated in round {number}, costing {changes[place]:.2%} of validation accuracy"
            )
            selection.removed[selection.kept[features[place]]] = why


class _Trial:
    """Trains and measures many 64-32-16 networks at once, one for each mask over the inputs."""

    def __init__(
        self,
        inputs: np.ndarray,
        labels: np.ndarray,
        is_validation: np.ndarray,
        rows: int,
        seed: int,
    ) -> None:
        random, self._generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
        train, validation = (
            np.flatnonzero(side)[balanced_sample(labels[side], size, random)]
            for side, size in ((~is_validation, rows), (is_validation, rows // 2))
        )
        mean, spread = inputs[train].mean(axis=0), inputs[train].std(axis=0) + 1e-6
        self._train, self._validation = (
            (
                torch.tensor(((inputs[part] - mean) / spread).clip(-10, 10)),
                torch.tensor(labels[part]).long(),
            )
            for part in (train, validation)
        )
        self._widths = inputs.shape[1], *_LAYERS, int(labels.max()) + 1

    def start(self) -> list[Tensor]:
        layers = []
        for width, next_width in itertools.pairwise(self._widths):
            layers.append(
                torch.randn(1, next_width, width, generator=self._generator) * (2 / width) ** 0.5
            )
            layers.append(torch.zeros(1, next_width, 1))
        return layers

    def train(self, network: list[Tensor], masks: Tensor, steps: int, rate: float) -> list[Tensor]:
        copies = [layer.expand(len(masks), -1, -1).clone().requires_grad_() for layer in network]
        optimizer, (inputs, labels) = torch.optim.Adam(copies, rate, fused=True), self._train
        for step, batch in enumerate(
            torch.randint(len(labels), (steps, _BATCH), generator=self._generator)
        ):
            optimizer.param_groups[0]["lr"] = rate * min(1, 2 * (1 - step / steps))
            optimizer.zero_grad()
            scores = _forward(copies, masks, inputs[batch])
            (
                functional.cross_entropy(scores, labels[batch].expand(len(masks), -1)) * len(masks)
            ).backward()
            optimizer.step()
        return [layer.detach() for layer in copies]

    def measure(self, networks: list[Tensor], masks: Tensor) -> Tensor:
        """Each network's validation accuracy, and its loss to break ties."""
        totals, (inputs, labels) = torch.zeros(2, len(masks)), self._validation
        for rows, truth in zip(inputs.split(256), labels.split(256), strict=True):
            scores = _forward(networks, masks, rows)
            totals[0] += (scores.max(1).indices == truth).sum(1)
            totals[1] += functional.cross_entropy(
                scores, truth.expand(len(masks), -1), reduction="none"
            ).sum(1)
        return totals / len(labels)


def _forward(layers: list[Tensor], masks: Tensor, inputs: Tensor) -> Tensor:
    """Networks × classes × rows."""
    masked = layers[0] * masks[:, None]
    values = (masked.flatten(0, 1) @ inputs.T).view(*masked.shape[:2], -1) + layers[1]
    for weights, biases in zip(layers[2::2], layers[3::2], strict=True):
        values = torch.baddbmm(biases, weights, values.relu())
    return values
