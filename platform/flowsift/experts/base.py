"""What the ensemble asks of an expert."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from flowsift.config import Settings
from flowsift.data.sessions.views import Sessions

if TYPE_CHECKING:
    from torch import nn

State = dict[str, np.ndarray]


class Expert(ABC):
    """Scores sessions for each class. All that it learns is in `state`, which is what is stored."""

    Options: ClassVar[type[Settings]] = Settings
    reads: ClassVar[str] = (
        "payload"  # the view it cannot do without: payload, heads, sizes or names
    )

    def __init__(self, n_classes: int, options: Any) -> None:
        self.n_classes, self.options = n_classes, options
        self.state: State = {}

    @property
    def cost_us(self) -> float:
        """Microseconds a row on one core. A fixed figure, so that a seed gives one model."""
        return 5.0

    def is_worth_fitting(self, sessions: Sessions) -> bool:
        """If not, it sits out wherever other experts can do without it."""
        return True

    @abstractmethod
    def scores(self, sessions: Sessions) -> np.ndarray:
        """Logits, rows × classes, as float32. A row's scores do not depend on the other rows."""


class FittedExpert(Expert):
    """An expert that trains itself. The selector learns from its out-of-fold scores."""

    @abstractmethod
    def fit(self, sessions: Sessions, labels: np.ndarray, seed: int) -> State:
        """Learn from class indices, of which some may be absent, and return the state."""

    def for_fold(self) -> Self:
        """An untrained copy, to be fitted on part of the rows and then thrown away."""
        return type(self)(self.n_classes, self.options)


class Schedule(NamedTuple):
    """AdamW's step size rises to `rate`, and falls to nothing over so many epochs."""

    epochs: int
    rate: float
    decay: float


class NetworkExpert(Expert):
    """A torch module, trained together with the selector."""

    rows_at_once: ClassVar[int] = 64
    device = "cpu"

    @property
    def schedule(self) -> "Schedule | None":
        """With one, it learns from every row at its own pace, and can join a blend."""
        return None

    @abstractmethod
    def inputs(self, sessions: Sessions) -> np.ndarray:
        """The module's input, one entry a row."""

    @abstractmethod
    def build(self) -> "nn.Module":
        """A new module from inputs to logits."""

    def scores(self, sessions: Sessions) -> np.ndarray:
        import torch

        if not len(sessions):
            return np.zeros((0, self.n_classes), np.float32)
        with torch.inference_mode():
            batches = torch.tensor(self.inputs(sessions), device=self.device).split(
                self.rows_at_once
            )
            return torch.cat([self._trained(batch) for batch in batches]).cpu().numpy()

    @cached_property
    def _trained(self) -> "nn.Module":
        import torch

        module = self.build().eval()
        module.load_state_dict({name: torch.tensor(value) for name, value in self.state.items()})
        return module.to(self.device)
