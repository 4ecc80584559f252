"""Gradient steps on the best particle.

The gradient is written out, since on so small a network autograd takes most of a step's time.
"""

import math

import numpy as np
import torch
from torch import Tensor

from flowsift.compute.kernels import fused_kernel
from flowsift.compute.torch_threads import one_thread
from flowsift.config import ElmConfig

Layers = tuple[np.ndarray, np.ndarray]
_BATCH, _NOISE_ROWS = 512, 16_384
_FEWEST_STEPS, _PASSES = 1500, 200  # a small table needs fewer steps
_DECAY, _MEAN_RATE, _SQUARE_RATE = 0.02, 0.1, 0.01
_TINY = 1e-15  # keeps Adam's moments from becoming denormal, which is slow


@one_thread()
def polish(
    layers: Layers,
    inputs: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    config: ElmConfig,
    seed: int,
    share: float = 1,
) -> Layers:
    """Both layers after AdamW on the cross-entropy. Rows are drawn in proportion to `weights`.

    A `share` below 1 runs that much of the schedule's end.
    """
    random = np.random.default_rng(seed)
    steps = min(config.polish_steps, _FEWEST_STEPS + _PASSES * len(labels) // _BATCH)
    steps = math.ceil(share * steps)
    chances = weights.astype(np.float64) / weights.sum(dtype=np.float64)
    draws = random.multinomial(_BATCH * min(steps, 8000), chances)
    batches = random.permutation(np.repeat(np.arange(len(labels)), draws)).reshape(-1, _BATCH)
    # Drawing noise afresh would take longer than the step, so each takes a window of one draw.
    noise = random.standard_normal((_NOISE_ROWS + _BATCH, inputs.shape[1]), np.float32)
    noise[:, -1] = 0
    first, second = (layer.copy() for layer in layers)
    moments = [np.zeros((2, layer.size), np.float32) for layer in layers]
    noisy = np.empty((_BATCH, inputs.shape[1]), np.float32)
    tensors = torch.from_numpy(first), torch.from_numpy(second), torch.from_numpy(noisy)
    for step, at in enumerate(random.integers(_NOISE_ROWS, size=steps).tolist(), 1):
        progress, batch = step / (steps + 1), batches[step % len(batches)]
        left = share * (1 - progress)
        # The noise fades, so that the last steps can part rows that lie close together.
        _gather(inputs, batch, noise[at:], np.float32(config.polish_noise * left), noisy)
        slopes = gradients(*tensors, labels[batch], config.activation == "sigmoid")
        rate = config.polish_rate * min(20 * share * progress, left)
        for layer, slope, own in zip((first, second), slopes, moments, strict=True):
            _adamw(layer.reshape(-1), slope.numpy().reshape(-1), own, rate, step)
    return first, second


@torch.inference_mode()
def gradients(
    first: Tensor, second: Tensor, rows: Tensor, labels: np.ndarray, sigmoid: bool
) -> tuple[Tensor, Tensor]:
    """Of the mean cross-entropy, by each layer."""
    hidden, weights = first @ rows.T, second[:, :-1]
    hidden = hidden.sigmoid_() if sigmoid else hidden.relu_()
    error = torch.addmm(second[:, -1:], weights, hidden).softmax(0)
    _less_truth(error.numpy(), labels)
    back = (weights.T @ error).mul_(hidden * (1 - hidden) if sigmoid else hidden.sign())
    return back @ rows, torch.cat([error @ hidden.T, error.sum(1, keepdim=True)], 1)


@fused_kernel
def _gather(
    inputs: np.ndarray,
    batch: np.ndarray,
    noise: np.ndarray,
    strength: np.float32,
    noisy: np.ndarray,
) -> None:
    for place in range(len(batch)):
        row, added, out = inputs[batch[place]], noise[place], noisy[place]
        for column in range(len(out)):
            out[column] = row[column] + strength * added[column]


@fused_kernel
def _less_truth(probabilities: np.ndarray, labels: np.ndarray) -> None:
    share = np.float32(1 / len(labels))
    for label in range(len(probabilities)):
        own = probabilities[label]
        for row in range(len(own)):
            kept = own[row] if own[row] > _TINY else np.float32(0)
            own[row] = (kept - np.float32(labels[row] == label)) * share


@fused_kernel
def _adamw(
    values: np.ndarray, slopes: np.ndarray, moments: np.ndarray, rate: float, step: int
) -> None:
    means, squares = moments[0], moments[1]
    kept = np.float32(1 - rate * _DECAY)
    size = np.float32(rate / (1 - (1 - _MEAN_RATE) ** step))
    unbias = np.float32(1 / (1 - (1 - _SQUARE_RATE) ** step))
    for at in range(len(values)):
        slope = slopes[at] + np.float32(_TINY)
        means[at] += np.float32(_MEAN_RATE) * (slope - means[at])
        squares[at] += np.float32(_SQUARE_RATE) * (slope * slope - squares[at])
        spread = np.sqrt(squares[at] * unbias) + np.float32(1e-8)
        values[at] = values[at] * kept - size * means[at] / spread
