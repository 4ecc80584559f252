"""The paper's choice and its two losses on the selector."""

from torch import Tensor
from torch.nn import functional

_EPSILON = 1e-12  # a standard deviation has no gradient at 0
_WIDEST = 2.0


def bounded(logits: Tensor) -> Tensor:
    """The same preferences, scaled down where they are extreme.

    Otherwise Adam saturates the softmax within a few steps, and no loss can move it again.
    """
    centred = logits - logits.mean(1, keepdim=True)
    return centred / (_deviation(logits)[:, None] / _WIDEST).clamp(min=1)


def straight_through(logits: Tensor, gumbel: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """A one-hot sample that has the Gumbel-softmax's gradient, and that softmax."""
    soft = ((logits + gumbel) / temperature).softmax(1)
    hard = functional.one_hot(soft.argmax(1), soft.shape[1]).to(soft.dtype)
    return hard + (soft - soft.detach()), soft


def selection_balance(choices: Tensor) -> Tensor:
    """SB: the standard deviation of the experts' counts, divided by the rows in the batch."""
    return _deviation(choices.sum(0)) / len(choices)


def selection_freezing(choices: Tensor, earlier: Tensor) -> Tensor:
    """SF: one over the mean, by row, of the standard deviation of its counts in recent epochs.

    `earlier` holds the counts before this epoch. Adding the current choice gives the gradient.
    """
    if choices.shape[1] == 1:
        return choices.sum() * 0
    # Every row's history can be exactly level; the floor is the deviation of one choice, halved.
    floor = (choices.shape[1] - 1) ** 0.5 / choices.shape[1] / 2
    return 1 / _deviation(earlier + choices).mean().clamp(min=floor)


def _deviation(counts: Tensor) -> Tensor:
    return (counts.var(-1, correction=0) + _EPSILON).sqrt()
