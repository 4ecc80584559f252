"""Holds out, deals into folds and samples rows, keeping each group of them together."""

from dataclasses import dataclass

import numpy as np

FILES_FOR_A_FILE_SPLIT = 3


@dataclass
class Grouping:
    """Rows of one group always stay on one side."""

    groups: np.ndarray
    rule: str
    times: np.ndarray | None = None  # with these, the latest groups are held out


def by_file(
    labels: np.ndarray, files: np.ndarray, contents: np.ndarray, classes: list[str]
) -> Grouping:
    """Whole files for the classes that have enough of them, and identical rows for the others."""
    pairs = np.unique(np.stack([labels, files]), axis=1)
    few = np.bincount(pairs[0], minlength=len(classes)) < FILES_FOR_A_FILE_SPLIT
    groups = np.where(few[labels], files.max() + 1 + contents, files)
    if few.all():
        return Grouping(groups, f"at random (no class has {FILES_FOR_A_FILE_SPLIT} capture files)")
    exceptions = ", ".join(name for name, short in zip(classes, few, strict=True) if short)
    return Grouping(
        groups, f"by file; at random for want of files: {exceptions}" if exceptions else "by file"
    )


def hold_out(
    labels: np.ndarray, grouping: Grouping, among: np.ndarray, share: float, seed: int
) -> np.ndarray:
    """About `share` of each class's rows in `among`. A class always keeps a group back."""
    rows, held = np.flatnonzero(among), np.zeros(len(labels), bool)
    index, sizes, owner = _describe(labels[rows], grouping.groups[rows])
    rank = np.random.default_rng(seed).permutation(len(sizes)).astype(float)
    if grouping.times is not None:
        rank[index] = -grouping.times[rows]
    chosen = np.zeros(len(sizes), bool)
    for label in np.unique(owner):
        own = np.flatnonzero(owner == label)
        own = own[np.argsort(rank[own], kind="stable")]
        if len(own) > 1:
            distance = abs(np.cumsum(sizes[own])[:-1] - share * sizes[own].sum())
            chosen[own[: distance.argmin() + 1]] = True
    if not chosen.any() and len(sizes) > len(np.unique(owner)):
        chosen[rank.argmin()] = True
    held[rows] = chosen[index]
    # A group can hold several classes, and so take all of a small one with it.
    for label in np.setdiff1d(labels[rows], labels[among & ~held]):
        held &= grouping.groups != grouping.groups[rows[labels[rows] == label][0]]
    return held


def fold_numbers(labels: np.ndarray, groups: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each row's fold. Every class's groups are dealt to the folds in turn.

    scikit-learn's `StratifiedGroupKFold` takes 600 times as long when each row is a group.
    """
    index, sizes, owner = _describe(labels, groups)
    order = np.lexsort((np.random.default_rng(seed).permutation(len(sizes)), owner))
    fold_of = np.empty(len(sizes), np.int64)
    fold_of[order] = np.arange(len(sizes)) % folds
    return fold_of[index]


def balanced_sample(
    labels: np.ndarray, size: int | None, random: np.random.Generator
) -> np.ndarray:
    """Up to `size` rows in random order, taken evenly from the classes while each lasts."""
    order = random.permutation(len(labels))
    if size is None or size >= len(labels):
        return order
    rank = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        own = order[labels[order] == label]
        rank[own] = np.arange(len(own))
    return random.permutation(np.argsort(rank, kind="stable")[:size])


def sample_weights(labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """How many rows of its class each row of a balanced sample stands for."""
    own = labels[rows]
    return np.bincount(labels)[own] / np.bincount(own)[own]


def _describe(labels: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's group, numbered from 0; and each group's size and commonest class."""
    _, index, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    classes = int(labels.max()) + 1
    pairs, counts = np.unique(index * classes + labels, return_counts=True)
    pairs = pairs[np.lexsort((counts, pairs // classes))]
    owner = np.empty(len(sizes), np.int64)
    owner[pairs // classes] = pairs % classes  # the last one written is the commonest
    return index, sizes, owner
