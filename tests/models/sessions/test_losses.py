import pytest
import torch

from flowsift.models.sessions.losses import selection_balance, selection_freezing, straight_through

LOGITS = [[2.0, 0, 0], [1, 0, 0], [3, 1, 0], [0, 1, 0]]
EARLIER = torch.tensor([[2, 0, 0], [0, 1, 1], [1, 1, 0], [0, 2, 0]])


def choices(logits):
    return straight_through(logits, torch.zeros_like(logits), 1.0)[0]


def test_the_choice_is_one_hot_and_follows_the_noise():
    assert choices(torch.tensor(LOGITS)).tolist() == [[1, 0, 0], [1, 0, 0], [1, 0, 0], [0, 1, 0]]
    assert straight_through(torch.tensor(LOGITS[:1]), torch.tensor([[0, 0, 2.5]]), 1.0)[
        0
    ].tolist() == [[0, 0, 1]]


def test_sb_by_hand():
    # Counts 3, 1, 0 have mean 4/3 and variance (25/9 + 1/9 + 16/9) / 3 = 14/9. There are 4 rows.
    assert selection_balance(choices(torch.tensor(LOGITS))).item() == pytest.approx(14**0.5 / 3 / 4)


def test_sf_by_hand():
    # With this epoch the counts are 3 0 0, 1 1 1, 2 1 0 and 0 3 0: variances 2, 0, 2/3 and 2.
    expected = 4 / (2 * 2**0.5 + (2 / 3) ** 0.5)
    assert selection_freezing(choices(torch.tensor(LOGITS)), EARLIER).item() == pytest.approx(
        expected, rel=1e-5
    )


def test_sb_pushes_the_selector_from_the_busiest_expert():
    logits = torch.tensor(LOGITS, requires_grad=True)
    selection_balance(choices(logits)).backward()
    assert (logits.grad[:, 0] > 0).all() and (logits.grad[:, 2] < 0).all()


def test_sf_pulls_a_row_to_its_usual_expert():
    logits = torch.tensor(LOGITS, requires_grad=True)
    selection_freezing(choices(logits), EARLIER).backward()
    assert logits.grad[0, 0] < 0 and logits.grad[3, 1] < 0 and logits.grad.isfinite().all()


@pytest.mark.parametrize("logits", [torch.eye(3), torch.zeros(3, 1)], ids=["level", "one expert"])
def test_both_are_finite_where_a_deviation_is_zero(logits):
    chosen = choices(logits.requires_grad_())
    loss = selection_balance(chosen) + selection_freezing(chosen, 1 - chosen.detach())
    loss.backward()
    assert loss.item() < 10 and logits.grad.isfinite().all()
