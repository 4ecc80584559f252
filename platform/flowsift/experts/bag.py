"""Linear experts on a bag of hashed tokens, weighted by rarity (TF-IDF)."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from flowsift.compute.kernels import kernel, mix
from flowsift.config import setting
from flowsift.experts import FittedExpert, Sessions, Settings
from flowsift.experts.base import State

Tokens = tuple[np.ndarray, np.ndarray]  # every row's tokens end to end, and where each row starts
_MOST_WEIGHTS, _WEIGHTS_A_ROW = 4_000_000, 1000  # so that many small classes make no huge model


class BagOptions(Settings):
    min_rows: int = setting(2, "Rows that must hold a token for it to get weights.", ge=1)
    max_tokens: int = setting(150_000, "Size of the vocabulary.", ge=1)
    epochs: int = setting(12, "Passes of Adagrad.", ge=1)
    rate: float = setting(0.8, "Adagrad's step size.", gt=0)


class BagExpert(FittedExpert):
    Options = BagOptions
    favours_specific_tokens: ClassVar[bool] = False
    vocabulary_rows: ClassVar[int] = 30_000  # enough to find the common tokens
    counts_copies: ClassVar[bool] = False  # among the rows that hold a token

    @abstractmethod
    def tokens(self, sessions: Sessions) -> Tokens: ...

    def with_copies(
        self, sessions: Sessions, labels: np.ndarray, seed: int
    ) -> tuple[Sessions, np.ndarray]:
        """The rows to train on: those given, then any changed copies of them."""
        return sessions, labels

    def fit(self, sessions: Sessions, labels: np.ndarray, seed: int) -> State:
        options, random, given = self.options, np.random.default_rng(seed), len(labels)
        sessions, labels = self.with_copies(sessions, labels, seed)
        some = slice(None, None, -(-len(labels) // self.vocabulary_rows))
        sample = self.tokens(sessions[some])
        most_weights = max(_MOST_WEIGHTS, _WEIGHTS_A_ROW * given)
        most_tokens = min(options.max_tokens, most_weights // self.n_classes)
        counted = len(range(len(labels) if self.counts_copies else given)[some])
        tokens, rarity = vocabulary(sample, counted, options.min_rows, most_tokens)
        table = lookup_table(tokens)
        if self.favours_specific_tokens:
            held = encode(sample, table, rarity)[:2]
            rarity *= class_specificity(held, labels[some], len(rarity), self.n_classes)
        rows = encode(self.tokens(sessions), table, rarity)
        weights = np.zeros((len(tokens) + 1, self.n_classes), np.float32)  # the last is the bias
        squares = np.full(len(weights), 1e-3, np.float32)
        work = np.empty(self.n_classes, np.float32)
        for epoch in range(options.epochs):
            order = random.permutation(len(labels))
            rate = options.rate * (1 - epoch / options.epochs)
            _train(rows, rarity, labels.astype(np.int64), order, weights, squares, work, rate)
        weights[:-1] *= rarity[:-1, None]
        return {"tokens": tokens, "rarity": rarity, "weights": weights.astype(np.float16)}

    def scores(self, sessions: Sessions) -> np.ndarray:
        rows = encode(self.tokens(sessions), self._table, self.state["rarity"])
        scores = np.empty((len(sessions), self.n_classes), np.float32)
        _score(*rows, self._weights, scores)
        return scores

    @cached_property
    def _weights(self) -> np.ndarray:
        return self.state["weights"].astype(np.float32)

    @cached_property
    def _table(self) -> np.ndarray:
        expected = len(self.state["tokens"]) + 1
        if self.state["weights"].shape != (expected, self.n_classes) or self.state[
            "rarity"
        ].shape != (expected,):
            raise ValueError("weights do not fit the vocabulary")
        return lookup_table(self.state["tokens"])


def token_buffers(rows: int, most: int) -> Tokens:
    """Room for `most` tokens a row."""
    return np.empty(rows * most + 1, np.uint32), np.zeros(rows + 1, np.int64)


def vocabulary(
    rows: Tokens, counted: int, min_rows: int, max_tokens: int
) -> tuple[np.ndarray, np.ndarray]:
    """The commonest tokens, and the rarity of each, followed by that of an unknown one.

    A token must be in `min_rows` of the first `counted` rows.
    """
    tokens, starts = rows
    owners = np.repeat(np.arange(len(starts) - 1, dtype=np.uint64), np.diff(starts))
    pairs = np.sort(tokens[: starts[-1]].astype(np.uint64) << np.uint64(32) | owners)
    is_first = np.r_[True, pairs[1:] != pairs[:-1]][: len(pairs)]
    held, owners = np.divmod(pairs[is_first], np.uint64(1 << 32))
    distinct, index, counts = np.unique(held, return_inverse=True, return_counts=True)
    allowed = np.flatnonzero(np.bincount(index, owners < counted) >= min_rows)
    kept = allowed[np.argsort(-counts[allowed], kind="stable")[:max_tokens]]
    rarity = np.log(len(starts) / (1 + np.r_[counts[kept], 0])) + 1
    return distinct[kept].astype(np.uint32), rarity.astype(np.float32)


def class_specificity(
    rows: Tokens, labels: np.ndarray, n_tokens: int, n_classes: int
) -> np.ndarray:
    """From 0.1 for a token that is as common in every class, to 1.1 for one of a single class.

    The rows hold places in the vocabulary. Classes count alike, whatever their size.
    """
    (columns, starts), sizes = rows, np.bincount(labels)
    owners, shares = labels.repeat(np.diff(starts)), np.ones((n_tokens, n_classes), np.float32)
    np.add.at(shares, (columns[: len(owners)], owners), np.float32(len(labels) / sizes[owners]))
    shares /= shares.sum(axis=1, keepdims=True)
    entropy = -(shares * np.log(shares)).sum(axis=1) / np.log(n_classes)
    return 1.1 - entropy


def lookup_table(tokens: np.ndarray) -> np.ndarray:
    """A hash table, three quarters empty, from token to its place in `tokens`."""
    table = np.zeros((4 << len(tokens).bit_length(), 2), np.uint32)
    _fill_table(tokens, table)
    return table


def encode(
    rows: Tokens, table: np.ndarray, rarity: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's known tokens once, as places in the vocabulary, and one over the row's norm."""
    tokens, starts = rows
    columns, new_starts = np.empty(starts[-1] + 1, np.uint32), np.zeros_like(starts)
    scales, last_row = np.empty(len(starts) - 1, np.float32), np.full(len(rarity), -1, np.int32)
    _encode(tokens, starts, table, rarity, last_row, columns, new_starts, scales)
    return columns, new_starts, scales


@kernel
def token(kind: int, value: int) -> Any:
    """A hash that is never 0."""
    return np.uint32(mix(kind << 56, value) >> 32 | 1 << 31)


@kernel
def _fill_table(tokens: np.ndarray, table: np.ndarray) -> None:
    for place in range(len(tokens)):
        slot = tokens[place] & len(table) - 1
        while table[slot, 0]:
            slot = slot + 1 & len(table) - 1
        table[slot, 0], table[slot, 1] = tokens[place], place


@kernel
def _encode(
    tokens: np.ndarray,
    starts: np.ndarray,
    table: np.ndarray,
    rarity: np.ndarray,
    last_row: np.ndarray,
    columns: np.ndarray,
    new_starts: np.ndarray,
    scales: np.ndarray,
) -> None:
    at, wrap = 0, np.uint64(len(table) - 1)
    for row in range(len(scales)):
        squares = np.float32(1e-6)
        for wanted in tokens[starts[row] : starts[row + 1]]:
            slot = np.uint64(wanted) & wrap
            while table[slot, 0] != wanted and table[slot, 0]:
                slot = slot + np.uint64(1) & wrap
            column = table[slot, 1]
            if table[slot, 0] and last_row[column] != row:
                last_row[column], columns[at] = row, column
                squares += rarity[column] ** 2
                at += 1
        new_starts[row + 1], scales[row] = at, 1 / np.sqrt(squares)


@kernel
def _score(
    columns: np.ndarray,
    starts: np.ndarray,
    scales: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
) -> None:
    for row in range(len(scores)):
        total = scores[row]
        for label in range(len(total)):
            total[label] = 0
        own = columns[starts[row] : starts[row + 1]]
        whole = len(own) - len(own) % 4
        for place in range(0, whole, 4):  # four at a time, so that their memory reads overlap
            a, b = weights[own[place]], weights[own[place + 1]]
            c, d = weights[own[place + 2]], weights[own[place + 3]]
            for label in range(len(total)):
                total[label] += (a[label] + b[label]) + (c[label] + d[label])
        for column in own[whole:]:
            for label in range(len(total)):
                total[label] += weights[column, label]
        for label in range(len(total)):
            total[label] = total[label] * scales[row] + weights[-1, label]


@kernel
def _train(
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    rarity: np.ndarray,
    labels: np.ndarray,
    order: np.ndarray,
    weights: np.ndarray,
    squares: np.ndarray,
    error: np.ndarray,
    rate: float,
) -> None:
    """One pass of softmax regression, with one Adagrad accumulator a token."""
    columns, starts, scales = rows
    for row in order:
        own, scale = columns[starts[row] : starts[row + 1]], scales[row]
        for label in range(len(error)):
            error[label] = weights[-1, label]
        for column in own:
            value, weight = rarity[column] * scale, weights[column]
            for label in range(len(error)):
                error[label] += value * weight[label]
        highest, total, size = error[0], np.float32(0), np.float32(0)
        for label in range(len(error)):
            highest = max(highest, error[label])
        for label in range(len(error)):
            error[label] = np.exp(error[label] - highest)
            total += error[label]
        for label in range(len(error)):
            error[label] = error[label] / total - (label == labels[row])
            size += error[label] ** 2
        for column in own:
            value, weight = rarity[column] * scale, weights[column]
            squares[column] += value * value * size
            step = np.float32(rate * value / np.sqrt(squares[column]))
            for label in range(len(error)):
                weight[label] -= step * error[label]
        squares[-1] += size
        for label in range(len(error)):
            weights[-1, label] -= 0.1 * rate * error[label] / np.sqrt(squares[-1])
