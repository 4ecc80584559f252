"""SAM (Xie et al., Computer Networks 2021): self-attention over the first 50 bytes."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from flowsift.experts import NetworkExpert, Sessions, register
from flowsift.experts.layers import RowDropout

_BYTES, _WIDTH = 50, 256


class _Network(nn.Module):
    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.values, self.positions = nn.Embedding(300, _WIDTH), nn.Embedding(_BYTES, _WIDTH)
        self.attend = nn.Linear(_WIDTH, 3 * _WIDTH)
        self.mix = nn.Sequential(nn.Linear(_WIDTH, _WIDTH), RowDropout(0.1))
        self.convolutions = nn.ModuleList(nn.Conv1d(_WIDTH, _WIDTH, width) for width in (3, 4))
        self.output = nn.Sequential(RowDropout(0.1), nn.Linear(2 * _WIDTH, n_classes))

    def forward(self, rows: Tensor) -> Tensor:
        if not self.training:
            return self._infer(rows.long())
        # The projection is linear, so it is applied to the two tables and then looked up.
        by_value = functional.linear(self.values.weight, self.attend.weight)
        projected = functional.embedding(rows.long(), by_value) + self.attend(self.positions.weight)
        hidden = self.mix(functional.scaled_dot_product_attention(*projected.chunk(3, dim=2)))
        hidden = hidden.transpose(1, 2)
        return self.output(
            torch.cat([layer(hidden).amax(2) for layer in self.convolutions], 1).relu()
        )

    def train(self, mode: bool = True) -> "_Network":
        vars(self).pop("_tables", None)
        return super().train(mode)

    def _infer(self, rows: Tensor) -> Tensor:
        """The same function for a fifth of the arithmetic.

        Without dropout, all is linear from the attention's values to the convolutions' outputs.
        So each tap of a convolution is looked up too, and the attention weighs the taps.
        """
        queries, keys, *taps = (
            functional.embedding(rows, by_value).add_(by_position)
            for by_value, by_position in self._tables
        )
        attention = (queries @ keys.mT / _WIDTH**0.5).softmax(2)
        pooled = []
        for layer, own in zip(self.convolutions, taps, strict=True):
            windows = attention.unfold(1, own.shape[2] // _WIDTH, 1).flatten(2)
            pooled.append((windows @ own.view(len(rows), -1, _WIDTH)).amax(1) + layer.bias)
        return self.output(torch.cat(pooled, 1).relu())

    @cached_property
    def _tables(self) -> list[tuple[Tensor, Tensor]]:
        """Queries, keys and each convolution's taps: by a byte's value, and by its position."""
        by_value = list(functional.linear(self.values.weight, self.attend.weight).chunk(3, 1))
        by_position = list(self.attend(self.positions.weight).chunk(3, 1))
        mixed_value = functional.linear(by_value.pop(), self.get_parameter("mix.0.weight"))
        mixed_position = self.mix[0](by_position.pop())
        for layer in self.convolutions:
            taps = layer.get_parameter("weight").permute(2, 0, 1).flatten(0, 1)
            by_value.append(functional.linear(mixed_value, taps))
            by_position.append(functional.linear(mixed_position, taps))
        return list(zip(by_value, by_position, strict=True))


@register("sam")
class Sam(NetworkExpert):
    cost_us = 130.0
    rows_at_once = 32

    def inputs(self, sessions: Sessions) -> np.ndarray:
        return sessions.payload[:, :_BYTES]

    def build(self) -> nn.Module:
        return _Network(self.n_classes)
