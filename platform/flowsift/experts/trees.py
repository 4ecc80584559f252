"""Boosted trees on bytes, their histogram, sizes and gaps. XGBoost grows them; we walk them."""

import json
from functools import cached_property

import numpy as np

from flowsift.capture.segments import PAYLOAD_BYTES, SIZED_PACKETS
from flowsift.compute.kernels import kernel
from flowsift.config import setting
from flowsift.data.masks.rare import without_rare_values
from flowsift.experts import FittedExpert, Sessions, Settings, register
from flowsift.experts.base import State

_HISTOGRAM, _SIZES = PAYLOAD_BYTES, PAYLOAD_BYTES + 256
_GAPS, _SUMMARY = _SIZES + SIZED_PACKETS, _SIZES + 2 * SIZED_PACKETS
_WIDTH = _SUMMARY + 6
_LARGEST = 32766
_FEWEST_USEFUL_ROUNDS, _MANY_ROWS = 20, 20_000
_BLOCK = 256  # rows that meet a split together, in vector instructions


class TreeOptions(Settings):
    rounds: int = setting(60, "Boosting rounds; each grows a tree a class.", ge=1)
    max_trees: int = setting(
        4500, "Most trees. Many classes get fewer rounds; under 20, the expert sits out.", ge=1
    )
    depth: int = setting(5, "Depth of a tree.", ge=1, le=10)
    rate: float = setting(0.3, "Shrinkage of each tree.", gt=0)
    columns: float = setting(0.3, "Share of the features that a tree may use.", gt=0, le=1)
    min_weight: float = setting(0.5, "Least hessian in a leaf.", ge=0)
    bins: int = setting(256, "Most thresholds tried for a feature.", ge=2)


@register("trees")
class Trees(FittedExpert):
    Options = TreeOptions

    @property
    def cost_us(self) -> float:
        return 0.9 + 0.0002 * self._rounds * self.options.depth * self.n_classes

    @property
    def _rounds(self) -> int:
        return min(self.options.rounds, max(self.options.max_trees // self.n_classes, 1))

    def is_worth_fitting(self, sessions: Sessions) -> bool:
        if len(sessions) >= _MANY_ROWS and not sessions.length.any():
            return False  # on so many rows of sizes alone, they take minutes and add little
        return self._rounds >= min(self.options.rounds, _FEWEST_USEFUL_ROUNDS)

    def fit(self, sessions: Sessions, labels: np.ndarray, seed: int) -> State:
        import xgboost

        options, features = self.options, _features(sessions)
        # A threshold is a byte that some row has, so it must be one that many have.
        features[:, :PAYLOAD_BYTES] = without_rare_values(sessions.payload)
        used = np.flatnonzero((features != features[0]).any(axis=0) | (np.arange(_WIDTH) == 0))
        parameters = {
            "objective": "multi:softprob",
            "num_class": self.n_classes,
            "max_depth": options.depth,
            "eta": options.rate,
            "colsample_bytree": options.columns,
            "min_child_weight": options.min_weight,
            "max_bin": options.bins,
            "base_score": 0.5,
            "seed": seed,
        }
        rows = xgboost.QuantileDMatrix(features[:, used], labels, max_bin=options.bins)
        booster = xgboost.train(parameters, rows, self._rounds)
        model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
        return _as_full_trees(model, used, options.depth)

    def scores(self, sessions: Sessions) -> np.ndarray:
        scores = np.zeros((self.n_classes, len(sessions)), np.float32)
        columns, at = np.empty((_WIDTH, _BLOCK), np.int16), np.empty(_BLOCK, np.uint16)
        for start in range(0, len(sessions), _BLOCK):
            features = _features(sessions[start : start + _BLOCK])
            _walk(features, self._forest, columns, at, scores, start)
        return np.ascontiguousarray(scores.T)

    @cached_property
    def _forest(self) -> tuple[np.ndarray, ...]:
        """The trees as `_walk` reads them, once it is certain that it stays inside every array."""
        splits, leaves, depths, classes = (
            self.state[name] for name in ("splits", "leaves", "depths", "classes")
        )
        shaped = splits.shape == (*leaves.shape, 2) and len(leaves) == len(depths) == len(classes)
        inside = (splits[..., 0].view(np.uint16) < _WIDTH).all() and (
            classes < self.n_classes
        ).all()
        if not (shaped and inside and 1 << int(depths.max()) <= leaves.shape[1]):
            raise ValueError("the trees point outside their arrays")
        is_split = (splits[..., 1] <= _LARGEST) & (
            np.arange(leaves.shape[1]) >> depths[:, None] == 0
        )
        tree, node = np.nonzero(is_split[:, 1:])
        node += 1
        # A row waits at the first leaf below its node, so only a turn to the right moves it.
        below = depths[tree] - np.log2(node).astype(int)
        first = (node << below) - (1 << depths[tree].astype(int))
        steps = np.c_[splits[tree, node], first, first + (1 << below - 1)].astype(np.int16)
        starts = np.searchsorted(tree, np.arange(len(leaves) + 1))
        return np.unique(steps[:, 0]), steps, starts, leaves, classes


def _features(sessions: Sessions) -> np.ndarray:
    features = np.zeros((len(sessions), _WIDTH), np.int16)
    views = sessions.payload, sessions.length, sessions.sizes, sessions.gaps, sessions.protocol
    _describe(*views, features)
    return features


def _as_full_trees(model: dict, used: np.ndarray, most_depth: int) -> State:
    """Each tree as a complete one, in which node n has children 2n and 2n + 1."""
    count = len(model["trees"])
    splits = np.zeros((count, 1 << most_depth, 2), np.int16)  # feature, and least value to go right
    splits[..., 1] = _LARGEST + 1
    leaves, depths = np.zeros((count, 1 << most_depth), np.float32), np.zeros(count, np.uint8)
    for number, tree in enumerate(model["trees"]):
        waiting, ends = [(0, 1)], []
        for node, place in waiting:
            value = tree["split_conditions"][node]
            if tree["left_children"][node] < 0:
                ends.append((place, value))
            else:
                splits[number, place] = (
                    used[tree["split_indices"][node]],
                    min(np.ceil(value), _LARGEST + 1),
                )
                waiting += [
                    (tree["left_children"][node], 2 * place),
                    (tree["right_children"][node], 2 * place + 1),
                ]
        depths[number] = depth = max(place for place, _ in ends).bit_length() - 1
        for place, value in ends:  # below a shallow leaf, every row goes left
            leaves[number, (place << depth + 1 - place.bit_length()) - (1 << depth)] = value
    return {
        "splits": splits,
        "leaves": leaves,
        "depths": depths,
        "classes": np.array(model["tree_info"], np.uint32),
    }


@kernel
def _describe(
    payload: np.ndarray,
    lengths: np.ndarray,
    sizes: np.ndarray,
    gaps: np.ndarray,
    protocols: np.ndarray,
    features: np.ndarray,
) -> None:
    for row in range(len(payload)):
        data, out = payload[row], features[row]
        for place in range(PAYLOAD_BYTES):
            out[place] = data[place]
        for place in range(lengths[row]):
            out[np.uint64(_HISTOGRAM + data[place])] += 1
        count = sent = received = 0
        while count < SIZED_PACKETS and sizes[row, count]:
            size = sizes[row, count]
            out[_SIZES + count] = min(max(size, -_LARGEST), _LARGEST)
            out[_GAPS + count] = int(16 * np.log2(1 + gaps[row, count] * 1e5))
            count, sent, received = count + 1, sent + max(size, 0), received - min(size, 0)
        distinct = 0
        for value in range(256):
            distinct += out[_HISTOGRAM + value] > 0
        out[_SUMMARY], out[_SUMMARY + 1], out[_SUMMARY + 2] = lengths[row], protocols[row], count
        out[_SUMMARY + 3], out[_SUMMARY + 4] = min(sent, _LARGEST), min(received, _LARGEST)
        out[_SUMMARY + 5] = distinct


@kernel
def _walk(
    features: np.ndarray,
    forest: tuple[np.ndarray, ...],
    columns: np.ndarray,
    at: np.ndarray,
    scores: np.ndarray,
    start: int,
) -> None:
    """Every row meets every split, parents first. That is quicker than following its own path."""
    (used, steps, starts, leaves, classes), rows = forest, len(features)
    for feature in used:
        for row in range(rows):
            columns[np.uint16(feature), row] = features[row, np.uint16(feature)]
    for tree in range(len(leaves)):
        for row in range(rows):
            at[row] = 0
        for step in range(starts[tree], starts[tree + 1]):
            column, least = columns[steps[step, 0]], steps[step, 1]
            here, right = np.uint16(steps[step, 2]), np.uint16(steps[step, 3])
            for row in range(rows):
                at[row] += (right - here) * ((at[row] == here) & (column[row] >= least))
        leaf, total = leaves[tree], scores[classes[tree], start:]
        for row in range(rows):
            total[row] += leaf[at[row]]
