"""HAST-I (Wang et al., IEEE Access 2018): convolutions over 600 one-hot bytes."""

import numpy as np
from torch import nn

from flowsift.experts import NetworkExpert, Sessions, register
from flowsift.experts.layers import ByteEncoder


@register("hast-1")
class Hast1(NetworkExpert):
    cost_us = 100.0

    def inputs(self, sessions: Sessions) -> np.ndarray:
        return sessions.payload[:, :600]

    def build(self) -> nn.Module:
        return nn.Sequential(ByteEncoder(32, 5, 64, pool=3), nn.Linear(1024, self.n_classes))
