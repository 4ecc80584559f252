"""Trains the selector and the networks together: one loop for one worker or many."""

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from flowsift.config import EnsembleConfig
from flowsift.experts import NetworkExpert
from flowsift.experts.base import Schedule
from flowsift.experts.layers import set_row_keys
from flowsift.io.checkpoints import Checkpoint, Hooks, Metrics, prefixed, under
from flowsift.models.sessions.losses import (
    bounded,
    selection_balance,
    selection_freezing,
    straight_through,
)

SELECTOR = "selector"
_WARM_UP = 0.1  # of a schedule
_CLOSED = -1e4  # the logit of a route that cannot judge a row


@dataclass
class Problem:
    """All that the loop needs. A row's place here is its id in the history of choices."""

    config: EnsembleConfig
    seed: int
    routes: list[str]
    networks: dict[str, NetworkExpert]  # the selector, and networks by their route's number
    inputs: dict[str, np.ndarray]  # by the same keys
    labels: np.ndarray
    fixed_losses: np.ndarray  # rows × routes: the cross-entropy of routes that are already fitted
    fixed_right: np.ndarray  # rows × routes: whether they are right
    blended: dict[str, np.ndarray]  # for a network in a blend, the other members' scores
    is_open: np.ndarray  # rows × routes
    costs: np.ndarray  # rows × routes, in microseconds
    train: np.ndarray
    validation: np.ndarray

    @property
    def schedules(self) -> dict[str, Schedule]:
        return {key: each.schedule for key, each in self.networks.items() if each.schedule}

    @property
    def epochs(self) -> int:
        """Networks that are all on a schedule are done when it ends."""
        longest = [each.epochs for each in self.schedules.values()]
        are_all = longest and len(longest) == len(self.networks) - 1
        return min(self.config.epochs, max(longest)) if are_all else self.config.epochs


@dataclass
class Trainer:
    problem: Problem
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def __post_init__(self) -> None:
        problem, config = self.problem, self.problem.config
        is_group = distributed.is_available() and distributed.is_initialized()
        self.rank, self.workers = (
            (distributed.get_rank(), distributed.get_world_size()) if is_group else (0, 1)
        )
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(problem.seed)
            self.modules = nn.ModuleDict(
                {key: expert.build() for key, expert in problem.networks.items()}
            )
        self.modules.to(self.device)
        self.sb_weight = config.sb_weight * (config.batch_size if config.sb_unit == "counts" else 1)
        rates = dict.fromkeys(self.modules, config.learning_rate) | {SELECTOR: config.selector_rate}
        groups = [{"params": self.modules[key].parameters(), "lr": rates[key]} for key in rates]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=0, fused=True)
        self.blended = {key: self._place(scores) for key, scores in problem.blended.items()}
        # The rows stay on the device for the whole training.
        self.inputs = {key: self._place(rows) for key, rows in problem.inputs.items()}
        self.labels, self.is_open = self._place(problem.labels).long(), self._place(problem.is_open)
        self.fixed_losses = self._place(problem.fixed_losses)
        self.costs = self._place(problem.costs)
        # Each row's choices in the last epochs, as route numbers; -1 before the first.
        self.history = torch.full(
            (len(self.labels), config.history), -1, dtype=torch.int16, device=self.device
        )
        half = (
            config.mixed_precision
            and self.device.type == "cuda"
            and torch.cuda.is_bf16_supported(including_emulation=False)  # a T4 or V100 emulates it
        )
        self.precision = lambda: torch.autocast(self.device.type, torch.bfloat16, enabled=half)

    def fit(self, hooks: Hooks) -> Checkpoint:
        """Train until the validation loss stops falling. Returns the best weights and history."""
        config = self.problem.config
        best, epochs = self._weights(), list[Metrics]()
        if hooks.resume:
            best, epochs = self._restore(hooks.resume)
        saved_at = time.monotonic()
        while len(epochs) < self.problem.epochs and not _is_stale(epochs, config.patience):
            epochs.append(self.epoch(len(epochs)) | self.validate())
            if not _is_stale(epochs, 1):
                best = self._weights()
            hooks.on_step(len(epochs) - 1, epochs[-1])
            # Every worker must agree on when to save, so the first one's clock decides.
            is_due = self.rank == 0 and time.monotonic() - saved_at >= hooks.save_every_s
            if hooks.save and self._sum(torch.tensor([float(is_due)], device=self.device)).item():
                hooks.save(self._checkpoint(best, epochs))
                saved_at = time.monotonic()
        return Checkpoint(best, {"epochs": epochs})

    def epoch(self, number: int) -> Metrics:
        random = np.random.default_rng([self.problem.seed, number])
        order = random.permutation(self.problem.train)
        self.modules.train()
        totals = torch.zeros(3 + len(self.problem.routes), device=self.device)
        batches = np.array_split(order, -(-len(order) // self.problem.config.batch_size))
        for place, rows in enumerate(batches):
            self._follow_schedules((number + (place + 0.5) / len(batches)) / self.problem.epochs)
            totals += self.step(rows, number, random) * len(rows)
        shares = [f"share/{route}" for route in self.problem.routes]
        names = ["loss_ce", "loss_sb", "loss_sf", *shares]
        return dict(zip(names, (totals / len(order)).tolist(), strict=True))

    def step(self, batch_rows: np.ndarray, epoch: int, random: np.random.Generator) -> Tensor:
        """One step, of which this worker computes its share. Returns losses and shares."""
        config, size, routes = self.problem.config, len(batch_rows), len(self.problem.routes)
        # Noise is drawn for the whole batch, so a row gets the same on any worker.
        gumbel = self._place(random.gumbel(size=(size, routes)).astype(np.float32))
        keys, batch = self._place(random.integers(2**40, size=size)), self._place(batch_rows)
        mine = torch.arange(size, device=self.device)[self.rank :: self.workers]
        rows = batch[mine]
        logits = bounded(self._run(SELECTOR, rows, keys[mine]))
        logits = logits.masked_fill(~self.is_open[rows], _CLOSED)
        choice, soft = straight_through(logits, gumbel[mine], config.temperature)
        losses, own_losses = self._route_losses(rows, keys[mine], choice.detach())
        # The selector learns from every expert's loss; an expert from the rows that it is given.
        given = (soft if config.gradient == "soft" else choice).detach()
        entropy = (choice * losses.detach() + given * (losses - losses.detach())).sum() / size
        cost = (choice * self.costs[rows]).sum() / size

        # SB and SF see the whole batch: other workers' choices as values, ours with gradients.
        # SB counts the choices that inference would make. With noise, a selector could satisfy it
        # by being undecided, and still send every row to one expert.
        plain, _ = straight_through(logits, torch.zeros_like(logits), config.temperature)
        own = torch.zeros(2, size, routes, device=self.device).index_copy(
            1, mine, torch.stack([choice, plain])
        )
        choices, plain = self._sum(own.detach().clone()) + (own - own.detach())
        turn = epoch % config.history
        self.history[batch, turn] = -1
        earlier = functional.one_hot(self.history[batch].long() + 1, routes + 1).sum(1)[:, 1:]
        self.history[batch, turn] = choices.argmax(1).short()
        balance, freezing = selection_balance(plain), selection_freezing(choices, earlier)
        # Until the history is full, SF would only freeze the selector's first guesses.
        sf_weight = config.sf_weight * (epoch + 1 >= config.history)

        self.optimizer.zero_grad(set_to_none=True)
        choosing = config.cost_weight * cost + self.sb_weight * balance + sf_weight * freezing
        (entropy + own_losses / size + choosing).backward()
        self._share_gradients()
        self.optimizer.step()
        return torch.cat(
            [torch.stack([self._sum(entropy.detach()), balance, freezing]), choices.mean(0)]
        ).detach()

    @torch.no_grad()
    def validate(self) -> Metrics:
        """Loss and accuracy as inference would have them: no noise, and one expert a row."""
        self.modules.eval()
        problem = self.problem
        totals = torch.zeros(3 + len(self.problem.routes), device=self.device)
        mine = problem.validation[self.rank :: self.workers]
        for part in np.array_split(mine, len(mine) // 512 + 1):
            rows = self._place(part)
            chosen = self._run(SELECTOR, rows).masked_fill(~self.is_open[rows], _CLOSED).argmax(1)
            losses = self.fixed_losses[rows, chosen]
            right = self._place(problem.fixed_right[part]).gather(1, chosen[:, None])[:, 0]
            for key in self._experts():
                own = chosen == int(key)
                scores = self._in_blend(key, rows[own], self._run(key, rows[own]))
                labels = self.labels[rows[own]]
                losses[own] = functional.cross_entropy(scores, labels, reduction="none")
                right[own] = scores.argmax(1) == labels
            sums = torch.stack([losses.sum(), right.sum(), self.costs[rows, chosen].sum()])
            totals += torch.cat([sums, chosen.bincount(minlength=len(problem.routes))])
        means = self._sum(totals) / len(problem.validation)
        loss, accuracy, cost = means[:3].tolist()
        balance = selection_balance(means[None, 3:]).item()
        return {
            "validation_loss": loss + problem.config.cost_weight * cost + self.sb_weight * balance,
            "validation_accuracy": accuracy,
        }

    def _route_losses(self, rows: Tensor, keys: Tensor, choice: Tensor) -> tuple[Tensor, Tensor]:
        """Each route's cross-entropy on each row, with gradients only where they will be used.

        Second comes the sum of the losses of the networks that learn from every row.
        """
        columns, total = list(self.fixed_losses[rows].unbind(1)), choice.new_zeros(())
        for key in self._experts():
            route = int(key)
            if self.problem.networks[key].schedule:
                scores, labels = self._run(key, rows, keys), self.labels[rows]
                own = functional.cross_entropy(scores, labels, reduction="none")
                total = total + (own * self.is_open[rows, route]).sum()
                together = self._in_blend(key, rows, scores.detach())
                columns[route] = functional.cross_entropy(together, labels, reduction="none")
                continue
            # A GPU would wait longer to learn which rows were chosen than it takes to run them all.
            if self.problem.config.gradient == "soft" or self.device.type == "cuda":
                columns[route] = self._losses(key, rows, keys)
                continue
            learns = choice[:, route] > 0.5
            for part, with_gradient in ((learns, True), (~learns, False)):
                with torch.set_grad_enabled(with_gradient):
                    losses = self._losses(key, rows[part], keys[part])
                columns[route] = columns[route].masked_scatter(part, losses)
        return torch.stack(columns, 1), total

    def _in_blend(self, key: str, rows: Tensor, scores: Tensor) -> Tensor:
        return (scores + self.blended[key][rows]) / 2 if key in self.blended else scores

    def _follow_schedules(self, progress: float) -> None:
        for key, group in zip(self.modules, self.optimizer.param_groups, strict=True):
            if schedule := self.problem.networks[key].schedule:
                group["lr"] = schedule.rate * min(
                    progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP)
                )
                group["weight_decay"] = schedule.decay

    def _losses(self, key: str, rows: Tensor, keys: Tensor) -> Tensor:
        scores = self._run(key, rows, keys)
        return functional.cross_entropy(scores, self.labels[rows], reduction="none")

    def _run(self, key: str, rows: Tensor, keys: Tensor | None = None) -> Tensor:
        if not len(rows):
            return torch.zeros(0, self.problem.networks[key].n_classes, device=self.device)
        if keys is not None:
            set_row_keys(self.modules[key], keys)
        with self.precision():
            return self.modules[key](self.inputs[key][rows]).float()

    def _experts(self) -> list[str]:
        return [key for key in self.modules if key != SELECTOR]

    def _place(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array).to(self.device, non_blocking=True)

    def _sum(self, value: Tensor) -> Tensor:
        if self.workers > 1:
            distributed.all_reduce(value)
        return value

    def _share_gradients(self) -> None:
        # An expert that no row chose still takes part, so that every worker's Adam keeps in step.
        parameters = list(self.modules.parameters())
        gradients = [
            torch.zeros_like(each) if each.grad is None else each.grad for each in parameters
        ]
        if self.workers > 1:
            summed = self._sum(torch.cat([gradient.flatten() for gradient in gradients]))
            gradients = list(summed.split([each.numel() for each in parameters]))
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient.view_as(parameter)

    def _weights(self) -> dict[str, np.ndarray]:
        return {
            name: value.cpu().numpy().copy() for name, value in self.modules.state_dict().items()
        }

    def _checkpoint(self, best: dict[str, np.ndarray], epochs: list[Metrics]) -> Checkpoint:
        arrays = prefixed("best/", best) | prefixed("now/", self._weights())
        for number, moments in self.optimizer.state_dict()["state"].items():
            arrays |= {f"adam/{number}/{key}": each.cpu().numpy() for key, each in moments.items()}
        return Checkpoint(arrays | {"history": self.history.cpu().numpy()}, {"epochs": epochs})

    def _restore(self, checkpoint: Checkpoint) -> tuple[dict[str, np.ndarray], list[Metrics]]:
        self.modules.load_state_dict(
            {name: torch.tensor(value) for name, value in under("now/", checkpoint.arrays).items()}
        )
        optimizer: dict[str, Any] = self.optimizer.state_dict()
        for name, value in under("adam/", checkpoint.arrays).items():
            number, moment = name.split("/")
            optimizer["state"].setdefault(int(number), {})[moment] = torch.tensor(value)
        self.optimizer.load_state_dict(optimizer)
        self.history = self._place(checkpoint.arrays["history"])
        return under("best/", checkpoint.arrays), checkpoint.metadata["epochs"]


def run_here(problem: Problem, hooks: Hooks | None = None, device: str = "cpu") -> Checkpoint:
    return Trainer(problem, torch.device(device)).fit(hooks or Hooks())


def _is_stale(epochs: list[Metrics], patience: int) -> bool:
    """Whether the best epoch lies `patience` or more behind."""
    losses = np.nan_to_num([epoch["validation_loss"] for epoch in epochs], nan=np.inf)
    return bool(epochs) and len(epochs) - 1 - int(np.argmin(losses)) >= patience
