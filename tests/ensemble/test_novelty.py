import numpy as np

from flowsift.data.views import Sessions
from flowsift.ensemble.novelty import SessionNovelty

RANDOM = np.random.default_rng(0)
STEADY, VARIED = RANDOM.integers(1, 256, (2, 784), np.uint8)


def sessions(template, changed, rows):
    """Rows that differ from the template in their last `changed` bytes."""
    made = Sessions.made_up(rows)
    made.payload[:] = template
    made.payload[:, 784 - changed :] = RANDOM.integers(1, 256, (rows, changed))
    return made


def flagged(novelty, *arguments):
    rows = sessions(*arguments, 400)
    return novelty.is_unknown(rows, np.zeros(len(rows), int)).mean()


def test_a_small_change_is_unknown_only_where_training_never_varied():
    known = Sessions.concatenate([sessions(STEADY, 0, 200), sessions(VARIED, 300, 200)])
    novelty = SessionNovelty.fit(known, np.arange(400) // 200, np.arange(400) % 20, 0.05, 0)
    assert flagged(novelty, STEADY, 0) == 0 and flagged(novelty, STEADY, 60) > 0.95
    assert flagged(novelty, VARIED, 60) < 0.1 and flagged(novelty, VARIED, 784) == 1
    assert 0.02 < flagged(novelty, VARIED, 300) < 0.2


def test_nothing_is_unknown_at_a_rate_of_zero_or_with_one_group():
    known, labels = sessions(STEADY, 0, 20), np.arange(20) % 2
    for groups, rate in ((np.arange(20), 0), (np.zeros(20, int), 0.05)):
        assert flagged(SessionNovelty.fit(known, labels, groups, rate, 0), VARIED, 0) == 0
