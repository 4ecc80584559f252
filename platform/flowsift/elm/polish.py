"""Gradient steps on the best particle."""

import math

import numpy as np
import torch
from torch.nn import functional

from flowsift.config import ElmConfig

Layers = tuple[np.ndarray, np.ndarray]
_BATCH, _NOISE_ROWS = 512, 16_384
_FEWEST_STEPS, _PASSES = 1500, 200  # a small table needs fewer steps
_DECAY = 0.02


def polish(
    layers: Layers,
    inputs: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    config: ElmConfig,
    seed: int,
    share: float = 1,
) -> Layers:
    """Both layers after Adam on the cross-entropy. Rows are drawn in proportion to `weights`.

    A `share` below 1 runs that much of the schedule's end.
    """
    first, second = (torch.nn.Parameter(torch.tensor(layer)) for layer in layers)
    activation = torch.sigmoid if config.activation == "sigmoid" else torch.relu
    rows, targets = torch.from_numpy(inputs), torch.from_numpy(labels).long()
    optimizer = torch.optim.AdamW(
        [first, second], betas=(0.9, 0.99), weight_decay=_DECAY, fused=True
    )
    random = np.random.default_rng(seed)
    steps = min(config.polish_steps, _FEWEST_STEPS + _PASSES * len(labels) // _BATCH)
    steps = math.ceil(share * steps)
    draws = random.multinomial(
        _BATCH * min(steps, 8000), weights.astype(np.float64) / weights.sum(dtype=np.float64)
    )
    batches = torch.from_numpy(random.permutation(np.repeat(np.arange(len(labels)), draws))).view(
        -1, _BATCH
    )
    # Drawing noise afresh would take longer than the step, so each takes a window of one draw.
    noise = config.polish_noise * torch.from_numpy(
        random.standard_normal((_NOISE_ROWS + _BATCH, rows.shape[1]), np.float32)
    )
    noise[:, -1] = 0
    for step, at in enumerate(random.integers(_NOISE_ROWS, size=steps).tolist()):
        progress, batch = (step + 1) / (steps + 1), batches[step % len(batches)]
        left = share * (1 - progress)
        optimizer.param_groups[0]["lr"] = config.polish_rate * min(20 * share * progress, left)
        # The noise fades, so that the last steps can part rows that lie close together.
        noisy = rows.index_select(0, batch).add_(noise[at : at + _BATCH], alpha=left)
        hidden = activation(functional.linear(noisy, first))
        optimizer.zero_grad()
        functional.cross_entropy(
            functional.linear(hidden, second[:, :-1], second[:, -1]), targets[batch]
        ).backward()
        optimizer.step()
    return first.detach().numpy(), second.detach().numpy()
