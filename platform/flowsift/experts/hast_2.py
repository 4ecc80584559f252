"""HAST-II (Wang et al., IEEE Access 2018): an encoder for each of six packets, then two LSTMs."""

import numpy as np
import torch
from torch import Tensor, nn

from flowsift.experts import NetworkExpert, Sessions, register
from flowsift.experts.layers import ByteEncoder, RowDropout


class _Network(nn.Module):
    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.narrow, self.wide = ByteEncoder(128, 5, 256, pool=2), ByteEncoder(192, 7, 320, pool=2)
        self.lstms = nn.ModuleList(nn.LSTM(width, 92, batch_first=True) for width in (2048, 92))
        self.dropouts = nn.ModuleList(RowDropout(0.1) for _ in self.lstms)
        self.output = nn.Linear(92, n_classes)

    def forward(self, heads: Tensor) -> Tensor:
        packets = heads.flatten(0, 1)
        steps = torch.cat([self.narrow(packets), self.wide(packets)], 1).view(len(heads), -1, 2048)
        for dropout, lstm in zip(self.dropouts, self.lstms, strict=True):
            steps, _ = lstm(dropout(steps))
        return self.output(steps[:, -1])


@register("hast-2")
class Hast2(NetworkExpert):
    reads = "heads"
    cost_us = 2500.0
    rows_at_once = 16

    def inputs(self, sessions: Sessions) -> np.ndarray:
        return sessions.heads

    def build(self) -> nn.Module:
        return _Network(self.n_classes)
