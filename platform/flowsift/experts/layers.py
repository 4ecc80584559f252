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


class PacketConvolution(nn.Module):
    """Embeds each packet's tokens, convolves over three packets, and pools. Token 0 is padding."""

    def __init__(
        self,
        vocabulary: int,
        width: int,
        channels: int,
        hidden: int,
        classes: int,
        *,
        exact_tokens: tuple[int, ...],
    ) -> None:
        super().__init__()
        self.embedding = nn.EmbeddingBag(vocabulary, width, mode="sum")
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.convolution = nn.Linear(3 * width, channels)
        self.hidden, self.output = nn.Linear(2 * channels, hidden), nn.Linear(hidden, classes)
        self.drops = nn.ModuleList(RowDropout(rate) for rate in (0.3, 0.3, 0.1, 0.1))
        self.exact_tokens = list(exact_tokens)

    def forward(self, tokens: Tensor) -> Tensor:
        weights = self.drops[0](torch.ones(tokens.shape, device=tokens.device))
        # An update of an app moves the client's exact sizes, so those are dropped twice as often.
        exact, is_sent = weights[..., self.exact_tokens], tokens[..., :1] % 2 == 0
        weights[..., self.exact_tokens] = torch.where(is_sent, self.drops[1](exact), exact)
        is_packet = tokens[..., 0] > 0
        rows, places = is_packet.nonzero(as_tuple=True)
        own = self.embedding(tokens[rows, places].long(), per_sample_weights=weights[rows, places])
        follows = (places > 0)[:, None]
        around = own.roll(1, 0) * follows, own, (own * follows).roll(-1, 0)
        values, counts = self.convolution(torch.cat(around, 1)).relu().float(), is_packet.sum(1)
        highest = torch.segment_reduce(values, "max", lengths=counts, unsafe=True, initial=0)
        total = torch.zeros_like(highest).index_add(0, rows, values)
        pooled = torch.cat([highest, total / counts.clamp(min=1)[:, None].sqrt()], 1)
        pooled = self.drops[2](functional.layer_norm(pooled, pooled.shape[1:]))
        return self.output(self.drops[3](self.hidden(pooled).relu()))
