"""What both methods return, and the arithmetic on scores that they share."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np

Part = TypeVar("Part")


@dataclass
class Prediction:
    probabilities: np.ndarray  # rows × classes, calibrated
    expert: np.ndarray | None = None  # who answered each row, or -1 if none could

    @property
    def labels(self) -> np.ndarray:
        return self.probabilities.argmax(axis=1)


def log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = scores - scores.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def softmax(scores: np.ndarray) -> np.ndarray:
    raised = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return raised / raised.sum(axis=-1, keepdims=True)


def fit_scales(scores: np.ndarray, labels: np.ndarray, prior: float = 1.0) -> np.ndarray:
    """Factors for several models' scores (models × rows × classes) whose sum is best calibrated.

    Few rows, all of them right, would ask for infinite factors, so each is drawn towards `prior`.
    """
    from scipy.optimize import minimize

    scores, rows = scores.astype(np.float64), np.arange(len(labels))

    def loss(scales: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(np.tensordot(scales, scores, 1))
        slope = np.exp(logs)
        slope[rows, labels] -= 1
        drift = np.log(scales / prior)
        return (
            -logs[rows, labels].sum() + drift @ drift,
            (scores * slope).sum((1, 2)) + 2 * drift / scales,
        )

    start = np.full(len(scores), prior)
    return minimize(
        loss, start, jac=True, bounds=[(prior / 1000, prior * 1000)] * len(start)
    ).x.astype(np.float32)


def threads() -> int:
    """Cores to use. Ray tells a task its share through OMP_NUM_THREADS."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(os.environ.get("OMP_NUM_THREADS") or usable or 1)


def in_parallel(work: Callable[[slice], Part], rows: int, chunk: int) -> Sequence[Part]:
    """`work` on each run of `chunk` rows. It should mostly release the interpreter's lock."""
    parts = [slice(start, min(start + chunk, rows)) for start in range(0, max(rows, 1), chunk)]
    if len(parts) == 1 or threads() == 1:
        return [work(part) for part in parts]
    return list(_pool(threads()).map(work, parts))


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size)
