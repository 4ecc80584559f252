"""SAM (Xie et al., Computer Networks 2021): self-attention over the first 50 bytes."""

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
        # The projection is linear, so it is applied to the two tables and then looked up.
        by_value = functional.linear(self.values.weight, self.attend.weight)
        projected = functional.embedding(rows.long(), by_value) + self.attend(self.positions.weight)
        hidden = self.mix(functional.scaled_dot_product_attention(*projected.chunk(3, dim=2)))
        hidden = hidden.transpose(1, 2)
        return self.output(
            torch.cat([layer(hidden).amax(2) for layer in self.convolutions], 1).relu()
        )


@register("sam")
class Sam(NetworkExpert):
    cost_us = 400.0

    def inputs(self, sessions: Sessions) -> np.ndarray:
        return sessions.payload[:, :_BYTES]

    def build(self) -> nn.Module:
        return _Network(self.n_classes)
