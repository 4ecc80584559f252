"""Layers that several networks share."""

from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

_BANK = 1 << 18


class RowDropout(nn.Module):
    """Dropout whose mask follows each row's key, so that it is the same on any worker."""

    keys: Tensor | None = None

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or self.keys is None:
            return values
        windows = _bank(self.rate, values.device).unfold(0, values[0].numel(), 1)
        return values * windows[self.keys % len(windows)].view(values.shape).to(values.dtype)


def set_row_keys(module: nn.Module, keys: Tensor) -> None:
    dropouts = (layer for layer in module.modules() if isinstance(layer, RowDropout))
    for number, dropout in enumerate(dropouts):
        dropout.keys = keys * (2 * number + 1)


@cache
def _bank(rate: float, device: torch.device) -> Tensor:
    draws = torch.rand(_BANK, generator=torch.Generator().manual_seed(0))
    return ((draws >= rate) / (1 - rate)).to(device)


class OneHotConv(nn.Module):
    """An unpadded convolution over one-hot bytes, computed as a sum of look-ups."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        bound = (256 * width) ** -0.5  # as `Conv1d` starts
        self.weight = nn.Parameter(torch.empty(width * 256, channels).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(channels).uniform_(-bound, bound))
        self.width = width

    def forward(self, rows: Tensor) -> Tensor:
        taps = rows.long().unfold(1, self.width, 1) + 256 * torch.arange(
            self.width, device=rows.device
        )
        summed = functional.embedding_bag(taps.flatten(0, 1), self.weight, mode="sum") + self.bias
        return summed.view(len(rows), -1, len(self.bias)).transpose(1, 2)


class ByteEncoder(nn.Module):
    """HAST's two convolutions with tanh and pooling, a global maximum, and a dense layer."""

    def __init__(self, first: int, width: int, second: int, pool: int) -> None:
        super().__init__()
        self.first, self.second = OneHotConv(first, width), nn.Conv1d(first, second, 5)
        self.dense, self.pool = nn.Linear(second, 1024), pool

    def forward(self, rows: Tensor) -> Tensor:
        # tanh rises, so it can follow the pooling, on fewer values.
        hidden = self.second(functional.max_pool1d(self.first(rows), self.pool).tanh())
        pooled = hidden[:, :, : hidden.shape[2] // self.pool * self.pool].amax(2)
        return self.dense(pooled.tanh()).relu()


class ScaleBytes(nn.Module):
    def forward(self, rows: Tensor) -> Tensor:
        return rows / 255
