"""The ensemble paper's rivals that combine separately trained experts: two votes and E2E-CEL."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch.nn import functional

from flowsift.compute.probabilities import softmax
from flowsift.config import Config
from flowsift.data.sessions.views import Sessions
from flowsift.data.splits import Split
from flowsift.execution.gpu import local_device
from flowsift.experts import NetworkExpert, create
from flowsift.models.sessions.ensemble import Ensemble

_NOISE, _DRAWS = 0.1, 32
_SIZES = (1, 2, 3)  # how many experts E2E-CEL may pick; validation rows decide


@dataclass
class Vote:
    experts: Sequence[Ensemble]  # each of one expert
    config: Config
    hard: bool

    def predict(self, table: pa.Table) -> np.ndarray:
        opinions = _opinions(self.experts, Sessions.from_table(table, self.config.mask))
        mean = opinions.mean(axis=1)
        if not self.hard:
            return mean
        votes = (opinions.argmax(axis=2)[..., None] == np.arange(mean.shape[1])).mean(axis=1)
        return 0.999 * votes + 0.001 * mean  # the soft vote breaks ties


@dataclass
class SelectionNet:
    """E2E-CEL (Kotary et al., IJCAI 2023): a network picks k frozen experts, which then vote."""

    experts: Sequence[Ensemble]
    config: Config
    selector: NetworkExpert
    size: int

    @classmethod
    def fit(cls, experts: Sequence[Ensemble], split: Split, config: Config) -> "SelectionNet":
        sessions = Sessions.from_table(split.train.table, config.mask)
        selector = create("sam", len(experts))
        assert isinstance(selector, NetworkExpert)
        device = local_device(config.cluster)
        arrays = selector.inputs(sessions), _opinions(experts, sessions), split.train.labels
        inputs, opinions, labels = (torch.tensor(array, device=device) for array in arrays)
        rows = inputs, opinions, labels, torch.tensor(split.is_validation)
        tried = (_train(selector, *rows, size, config) for size in _SIZES)
        _, size, selector.state = min(tried, key=lambda each: each[0])
        return cls(experts, config, selector, size)

    def predict(self, table: pa.Table) -> np.ndarray:
        sessions = Sessions.from_table(table, self.config.mask)
        picked = np.argsort(-self.selector.scores(sessions), axis=1)[:, : self.size]
        total = np.zeros((len(sessions), self.experts[0].n_classes), np.float32)
        for number, expert in enumerate(self.experts):
            rows = np.flatnonzero((picked == number).any(axis=1))
            total[rows] += expert.probabilities(sessions[rows])
        return softmax(np.log(total + 1e-12))


def _opinions(experts: Sequence[Ensemble], sessions: Sessions) -> np.ndarray:
    """Rows × experts × classes."""
    return np.stack([expert.probabilities(sessions) for expert in experts], axis=1)


def _top(scores: torch.Tensor, size: int) -> torch.Tensor:
    return torch.zeros_like(scores).scatter(-1, scores.topk(size).indices, 1)


def _train(
    selector: NetworkExpert,
    inputs: torch.Tensor,
    opinions: torch.Tensor,
    labels: torch.Tensor,
    held: torch.Tensor,
    size: int,
    config: Config,
) -> tuple[float, int, dict[str, np.ndarray]]:
    """The least validation error, `size`, and the weights that gave it."""
    settings, training = config.ensemble, (~held).nonzero()[:, 0]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)
        network = selector.build().to(inputs.device)
        best: tuple[float, dict[str, torch.Tensor]]
        optimizer = torch.optim.Adam(network.parameters(), settings.learning_rate)
        best = (np.inf, {})
        best_epoch = 0
        for epoch in range(settings.epochs):
            order = training[torch.randperm(len(training))].to(inputs.device)
            for rows in order.split(settings.batch_size):
                scores = functional.normalize(network(inputs[rows]))
                noise = torch.randn(_DRAWS, *scores.shape).to(scores.device, non_blocking=True)
                # The mask is hard; its gradient is that of a top-k under Gaussian noise.
                jacobian = torch.einsum(
                    "dri,drj->rij", _top(scores.detach() + _NOISE * noise, size), noise
                ) / (_DRAWS * _NOISE)
                mask = _top(scores.detach(), size) + torch.einsum(
                    "rij,rj->ri", jacobian, scores - scores.detach()
                )
                optimizer.zero_grad()
                functional.cross_entropy(
                    torch.einsum("re,rec->rc", mask, opinions[rows]), labels[rows]
                ).backward()
                optimizer.step()
            with torch.no_grad():
                masks = torch.cat([_top(network(rows), size) for rows in inputs[held].split(256)])
                said = torch.einsum("re,rec->rc", masks, opinions[held]).argmax(1)
                error = (said != labels[held]).float().mean().item()
            if error < best[0]:
                best, best_epoch = (error, copy.deepcopy(network.state_dict())), epoch
            elif epoch - best_epoch >= settings.patience:
                break
    return best[0], size, {name: value.cpu().numpy() for name, value in best[1].items()}
