"""Wang et al.'s 2D-CNN (ICOIN 2017): the payload as a 28 × 28 image."""

import numpy as np
from torch import nn

from flowsift.experts import NetworkExpert, Sessions, register
from flowsift.experts.layers import RowDropout, ScaleBytes


@register("2d-cnn")
class Cnn2d(NetworkExpert):
    cost_us = 300.0

    def inputs(self, sessions: Sessions) -> np.ndarray:
        return sessions.payload.reshape(-1, 1, 28, 28)

    def build(self) -> nn.Module:
        return nn.Sequential(
            ScaleBytes(),
            *(nn.Conv2d(1, 32, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(32, 64, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(3136, 1024), nn.ReLU(), RowDropout(0.5)),
            nn.Linear(1024, self.n_classes),
        )
