"""From scores to calibrated probabilities."""

import numpy as np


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


def log_odds(probabilities: np.ndarray, labels: np.ndarray | int) -> np.ndarray:
    is_own = np.arange(probabilities.shape[-1]) == np.expand_dims(labels, -1)
    own, others = (
        np.where(side, probabilities, 0).sum(axis=-1, dtype=np.float64)
        for side in (is_own, ~is_own)
    )
    return np.log(own + 1e-38) - np.log(others + 1e-38)
