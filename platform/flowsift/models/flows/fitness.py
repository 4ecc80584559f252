"""Scores particles: the mean squared error of the ELM that each one describes."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_CPU_TILE = 1024  # rows whose hidden layer stays in cache
_GPU_VALUES = 1 << 28  # hidden values at once


@dataclass
class Objective:
    """What a particle is scored on."""

    inputs: np.ndarray  # rows × (features + 1), the last column ones
    targets: np.ndarray  # rows × outputs
    weights: np.ndarray  # of the rows, with mean 1
    hidden: int
    sigmoid: bool
    ridge: float | None  # to solve the output weights; None if particles carry them

    @property
    def dimensions(self) -> int:
        """A carried particle is the paper's: input and output weights, and no biases."""
        if self.ridge is None:
            return self.hidden * (self.inputs.shape[1] - 1 + self.targets.shape[1])
        return self.hidden * self.inputs.shape[1]

    def start(self, particles: int, random: np.random.Generator) -> np.ndarray:
        """Xavier's uniform start."""
        features, outputs = self.inputs.shape[1] - 1, self.targets.shape[1]
        bounds = np.full(self.dimensions, (6 / (features + self.hidden)) ** 0.5)
        if self.ridge is None:
            bounds[self.hidden * features :] = (6 / (self.hidden + outputs)) ** 0.5
        return (random.uniform(-1, 1, (particles, self.dimensions)) * bounds).astype(np.float32)


class Scorer:
    """An objective on a device. A GPU scores particles as batched products, a CPU one by one."""

    def __init__(self, objective: Objective, device: str = "cpu") -> None:
        self.objective, self.device = objective, torch.device(device)
        arrays = objective.inputs, objective.targets, objective.weights
        self._inputs, self._targets, self._weights = (
            torch.tensor(array, device=device) for array in arrays
        )

    @torch.inference_mode()
    def __call__(self, particles: np.ndarray) -> np.ndarray:
        # One by one, a particle's score cannot depend on which others came with it.
        together = 1 if self.device.type == "cpu" else len(particles)
        batches = torch.tensor(particles, device=self.device).split(together)
        fitness = torch.cat([self.score_together(batch) for batch in batches])
        return fitness.nan_to_num(torch.inf).cpu().numpy()

    def score_together(self, particles: Tensor) -> Tensor:
        first, second = self._unpack(particles)
        rows = len(self._inputs)
        start = 0 if second is not None else rows // 2  # solved weights are scored on other rows
        if second is None:
            second = self._solve(first, 0, start)
        errors = []
        for tile in self._tiles(len(particles), start, rows):
            outputs = torch.baddbmm(second[:, :, -1:], second[:, :, :-1], self._hidden(first, tile))
            errors.append(outputs.sub_(self._targets[tile].T).square_() @ self._weights[tile])
        return torch.stack(errors).sum((0, 2)) / ((rows - start) * self._targets.shape[1])

    @torch.inference_mode()
    def layers(self, particle: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A particle's two layers, biases last, with any solving done on all rows."""
        first, second = self._unpack(torch.tensor(particle[None], device=self.device))
        if second is None:
            second = self._solve(first, 0, len(self._inputs))
        return first[0].cpu().numpy().copy(), second[0].cpu().numpy().copy()

    def _unpack(self, particles: Tensor) -> tuple[Tensor, Tensor | None]:
        count, hidden = len(particles), self.objective.hidden
        if self.objective.ridge is not None:
            return particles.view(count, hidden, -1), None
        split = hidden * (self._inputs.shape[1] - 1)
        layers = (
            particles[:, :split].view(count, hidden, -1),
            particles[:, split:].view(count, -1, hidden),
        )
        first, second = (torch.nn.functional.pad(layer, (0, 1)) for layer in layers)
        return first, second

    def _tiles(self, particles: int, start: int, stop: int) -> list[slice]:
        on_gpu = max(_GPU_VALUES // (particles * self.objective.hidden), 1)
        size = _CPU_TILE if self.device.type == "cpu" else on_gpu
        return [slice(at, min(at + size, stop)) for at in range(start, stop, size)]

    def _hidden(self, first: Tensor, tile: slice) -> Tensor:
        """Particles × units × rows, from one product for all the particles."""
        values = (first.flatten(0, 1) @ self._inputs[tile].T).view(*first.shape[:2], -1)
        return values.sigmoid_() if self.objective.sigmoid else values.relu_()

    def _solve(self, first: Tensor, start: int, stop: int) -> Tensor:
        """Weighted ridge regression from the hidden units and a bias to the targets."""
        size = self.objective.hidden + 1
        sums = first.new_zeros(len(first), size, size + self._targets.shape[1], dtype=torch.float64)
        for tile in self._tiles(len(first), start, stop):
            rest = torch.cat([self._inputs[tile, -1:], self._targets[tile]], 1).T.expand(
                len(first), -1, -1
            )
            both = torch.cat([self._hidden(first, tile), rest], 1).mul_(self._weights[tile].sqrt())
            sums += both[:, :size] @ both.mT
        gram, moments = (sums / max(stop - start, 1)).split([size, self._targets.shape[1]], 2)
        gram.diagonal(dim1=1, dim2=2).add_(self.objective.ridge or 0)
        return torch.linalg.solve_ex(gram, moments).result.mT.float()
