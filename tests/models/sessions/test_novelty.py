from dataclasses import replace

import numpy as np
import pytest

from flowsift.config import MaskConfig
from flowsift.data.sessions.views import Sessions
from flowsift.models.sessions import sketches
from flowsift.models.sessions.novelty import SessionNovelty

RANDOM = np.random.default_rng(0)
STEADY, VARIED = RANDOM.integers(1, 256, (2, 784), np.uint8)
HELLO = np.r_[22, 3, STEADY[2:]].astype(np.uint8)


def sessions(template, changed, rows=400, name="a.example"):
    """Rows that differ from the template in their last `changed` bytes."""
    made = Sessions.made_up(rows)
    made.payload[:] = template
    made.payload[:, 784 - changed :] = RANDOM.integers(1, 256, (rows, changed))
    made.names[:] = np.frombuffer(name.encode().ljust(96, b"\0"), np.uint8)
    return made


def fit(*classes, groups=20, rate=0.05):
    labels = np.repeat(np.arange(len(classes)), [len(each) for each in classes])
    rows = np.arange(len(labels))
    return SessionNovelty.fit(Sessions.concatenate(classes), labels, rows % groups, rows, rate, 0)


def flagged(novelty, rows, **options):
    return (novelty.strangeness(rows, np.zeros(len(rows), int), **options) > 0).mean()


def edited(template):
    return np.r_[template[:100], VARIED[:24], template[124:]]


def test_a_small_change_is_unknown_only_where_training_never_varied():
    novelty = fit(sessions(STEADY, 0), sessions(VARIED, 300))
    assert flagged(novelty, sessions(STEADY, 0)) == 0
    assert flagged(novelty, sessions(edited(STEADY), 0)) == 1
    assert flagged(novelty, sessions(STEADY, 60)) > 0.95
    assert flagged(novelty, sessions(VARIED, 60)) < 0.1
    assert 0.03 < flagged(novelty, sessions(VARIED, 300)) < 0.2
    assert flagged(novelty, sessions(VARIED, 784)) == 1


def test_a_known_name_excuses_a_new_tls_library():
    novelty = fit(sessions(HELLO, 0), sessions(VARIED, 300))
    assert flagged(novelty, sessions(edited(HELLO), 0)) == 0
    for name in ("other.test", ""):
        assert flagged(novelty, sessions(edited(HELLO), 0, name=name)) == 1


def test_a_view_that_is_hidden_or_was_not_captured_is_not_strange():
    novelty = fit(sessions(HELLO, 100), sessions(VARIED, 300))
    assert flagged(novelty, sessions(HELLO, 100).without_names(), names_hidden=True) < 0.15
    assert flagged(novelty, sessions(VARIED, 784).without_names(), names_hidden=True) == 1
    headers = sessions(HELLO, 100).with_payloads(False)
    assert flagged(novelty, headers) == 0
    assert flagged(novelty, replace(headers, sizes=headers.sizes * 7)) == 1
    assert flagged(fit(headers, headers), sessions(VARIED, 0)) == 0


def test_the_quick_search_flags_what_the_whole_one_does():
    novelty, rows = fit(sessions(STEADY, 300), sessions(VARIED, 300)), sessions(VARIED, 300)
    quick, exact = (
        novelty.strangeness(rows, np.arange(len(rows)) % 2, exact=exact) for exact in (False, True)
    )
    assert (quick > 0).any() and ((quick > 0) == (exact > 0)).all()


@pytest.mark.parametrize("options", [{"rate": 0}, {"groups": 1}])
def test_nothing_is_unknown_at_a_rate_of_zero_or_with_one_group(options):
    novelty = fit(sessions(STEADY, 0, 10), sessions(STEADY, 0, 10), **options)
    found = novelty.strangeness(sessions(VARIED, 0, 1), np.zeros(1, int), exact=True)
    assert found < 0 and found < novelty.host_limit
    assert flagged(novelty, sessions(VARIED, 0)) == 0


@pytest.mark.parametrize("names_hidden", [False, True])
def test_screening_the_examples_changes_no_score(sample_sessions, monkeypatch, names_hidden):
    rows = Sessions.from_table(sample_sessions.rows.table, MaskConfig())
    novelty = fit(rows[::2], sessions(STEADY, 20), sessions(HELLO, 20))
    nearly = [sessions(each, cut, 5) for each in (STEADY, HELLO) for cut in range(0, 40, 2)]
    rows = Sessions.concatenate([rows[1::2], rows[1::2].with_payloads(False), *nearly])

    def scores():
        labels = np.arange(len(rows)) % 3
        return replace(novelty).strangeness(rows, labels, names_hidden=names_hidden, exact=True)

    screened = scores()
    monkeypatch.setattr(sketches, "_SCREENED_WORDS", 0)
    np.testing.assert_array_equal(screened, scores())
    assert len(np.unique(screened)) > 20
