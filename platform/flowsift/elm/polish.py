"""Gradient steps on the best particle."""

import numpy as np
import torch
from torch.nn import functional

from flowsift.config import ElmConfig

_BATCH = 512
_SHARPNESS = 5.0  # turns outputs fitted to 0 and 1 into logits
_DECAY = 0.02


def polish(
    layers: tuple[np.ndarray, np.ndarray],
    inputs: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    config: ElmConfig,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Both layers after Adam on the cross-entropy. Rows are drawn in proportion to `weights`."""
    first, second = (
        torch.nn.Parameter(torch.tensor(layer)) for layer in (layers[0], layers[1] * _SHARPNESS)
    )
    activation = torch.sigmoid if config.activation == "sigmoid" else torch.relu
    rows, targets = torch.from_numpy(inputs), torch.from_numpy(labels).long()
    optimizer = torch.optim.AdamW(
        [first, second], betas=(0.9, 0.99), weight_decay=_DECAY, fused=True
    )
    random, shares = np.random.default_rng(seed), weights / weights.sum(dtype=np.float64)
    pool = np.repeat(
        np.arange(len(labels)),
        random.multinomial(_BATCH * min(config.polish_steps, 8000), shares / shares.sum()),
    )
    batches = torch.from_numpy(random.permutation(pool)).view(-1, _BATCH)
    for step in range(config.polish_steps):
        progress, batch = (step + 1) / (config.polish_steps + 1), batches[step % len(batches)]
        optimizer.param_groups[0]["lr"] = config.polish_rate * min(20 * progress, 1 - progress)
        hidden = activation(functional.linear(rows.index_select(0, batch), first))
        optimizer.zero_grad()
        functional.cross_entropy(
            functional.linear(hidden, second[:, :-1], second[:, -1]), targets[batch]
        ).backward()
        optimizer.step()
    return first.detach().numpy(), second.detach().numpy()
