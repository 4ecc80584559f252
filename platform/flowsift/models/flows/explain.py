"""Why a flow got its label, by Shapley values in log-odds of the label."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from flowsift.compute.probabilities import log_odds
from flowsift.models.flows.network import Elm, identity_scaling
from flowsift.models.flows.novelty import FlowNovelty

_SHOWN = 3
_BACKGROUND_ROWS = 16
_FLOWS_AT_ONCE = 32


def shapley_values(
    elm: Elm, novelty: FlowNovelty, features: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Rows × columns, by sampled orders, against training flows of every class.

    A row's values add up to its log-odds less the mean log-odds of those flows.
    """
    width = len(features)
    background = np.tile(novelty.typical(max(_BACKGROUND_ROWS, len(elm.output))), (2, 1))
    ranks = np.random.default_rng(0).permuted(
        np.tile(np.arange(width), (len(background) // 2, 1)), axis=1
    )
    ranks = np.concatenate([ranks, width - 1 - ranks])  # each order and its reverse
    steps = np.arange(width + 1)
    is_own = ranks.T[:, :, None] < steps  # columns × orders × steps
    on_scaled = replace(elm, scaling=identity_scaling(width), logarithm=False)
    scaled, values = elm.scale(features), np.empty((len(labels), width))
    for start in range(0, len(labels), _FLOWS_AT_ONCE):
        rows = slice(start, start + _FLOWS_AT_ONCE)
        mixed = np.where(
            is_own[:, None], scaled[:, rows, None, None], background.T[:, None, :, None]
        )
        probabilities = on_scaled.probabilities(mixed.reshape(width, -1)).reshape(
            *mixed.shape[1:], -1
        )
        gains = np.diff(log_odds(probabilities, labels[rows, None, None]), axis=2)
        values[rows] = np.take_along_axis(gains, ranks[None], axis=2).mean(axis=1)
    return values


def describe_values(columns: Sequence[str], features: np.ndarray, values: np.ndarray) -> list[str]:
    return [
        "; ".join(
            f"{columns[place]} = {features[place, row]:g} ({own[place]:+.2f})"
            for place in np.argsort(-own)[:_SHOWN]
        )
        for row, own in enumerate(values)
    ]
