"""Wang et al.'s 1D-CNN (ISI 2017): the payload as a sequence."""

import numpy as np
from torch import nn

from flowsift.experts import NetworkExpert, Sessions, register
from flowsift.experts.layers import RowDropout, ScaleBytes


@register("1d-cnn")
class Cnn1d(NetworkExpert):
    cost_us = 300.0

    def inputs(self, sessions: Sessions) -> np.ndarray:
        return sessions.payload[:, None]

    def build(self) -> nn.Module:
        first = nn.Conv1d(1, 32, 25, padding=12), nn.ReLU(), nn.MaxPool1d(3, ceil_mode=True)
        second = nn.Conv1d(32, 64, 25, padding=12), nn.ReLU(), nn.MaxPool1d(3, ceil_mode=True)
        dense = nn.Flatten(), nn.Linear(5632, 1024), nn.ReLU(), RowDropout(0.5)
        return nn.Sequential(ScaleBytes(), *first, *second, *dense, nn.Linear(1024, self.n_classes))
