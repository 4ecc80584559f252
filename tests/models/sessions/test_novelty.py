from dataclasses import replace

import numpy as np

from flowsift.config import MaskConfig
from flowsift.data.sessions.views import Sessions
from flowsift.io.storage import Location
from flowsift.models.sessions import sketches
from flowsift.models.sessions.familiarity import Views, remember, signs
from flowsift.models.sessions.novelty import fit_flag, weighed
from flowsift.models.store import load_model
from helpers import ROOT

RANDOM = np.random.default_rng(0)
STEADY, VARIED = RANDOM.integers(1, 256, (2, 784), np.uint8)
HELLO = np.r_[22, 3, STEADY[2:]].astype(np.uint8)


def sessions(template, changed=0, rows=100, name="a.example"):
    """Rows that differ from the template in their last `changed` bytes."""
    made = Sessions.made_up(rows)
    made.payload[:] = template
    made.payload[:, 784 - changed :] = RANDOM.integers(1, 256, (rows, changed))
    made.names[:] = np.frombuffer(name.encode().ljust(96, b"\0"), np.uint8)
    return made


def is_strange(learned, rows, label=0):
    bits = remember(Views.to_remember(learned), np.zeros(len(learned), int))
    return signs(bits, Views.of(rows), np.full(len(rows), label)).any(axis=1).mean()


def edited(template):
    return np.where(np.arange(784) // 24 % 16 == 5, VARIED, template)


def test_a_small_change_is_strange_only_where_training_never_varied():
    assert is_strange(sessions(STEADY, 8), sessions(STEADY, 8)) < 0.1
    assert is_strange(sessions(STEADY, 8), sessions(edited(STEADY), 8)) == 1
    assert is_strange(sessions(STEADY, 300), sessions(STEADY, 300)) < 0.3


def test_what_one_class_showed_is_strange_in_another():
    assert is_strange(sessions(HELLO), sessions(HELLO), label=1) == 1


def test_a_new_tls_library_or_server_number_is_not_strange_but_a_new_name_is():
    learned = sessions(HELLO, name="cdn1.example")
    assert is_strange(learned, sessions(edited(HELLO), name="cdn7.example")) == 0
    assert is_strange(learned, sessions(HELLO, name="other.test")) == 1


def test_a_view_that_is_hidden_or_was_not_captured_is_not_strange():
    learned = sessions(STEADY)
    headers = sessions(VARIED, name="").with_payloads(False)
    assert is_strange(learned, headers) == 0
    assert is_strange(learned, replace(headers, sizes=headers.sizes * 7)) == 1


def test_the_flag_learns_which_signs_tell_and_keeps_to_its_rate():
    known, unknown = RANDOM.normal(size=(2, 2000, 3)).astype(np.float32)
    unknown += np.float32([2, 0, -2])
    for rate in (0, 0.05):
        weights = fit_flag(known, unknown, [known], rate, unknown)
        assert weights[0] > 1 and weights[1] < 0.2 and weights[2] == 0
        assert rate - 0.005 <= (weighed(known, weights) > 0).mean() <= rate


def test_screening_an_earlier_model_s_examples_changes_no_score(sample_sessions, monkeypatch):
    model = load_model(Location.of(ROOT / "tests/stored/v3/ensemble"), ["ensemble.unknown_by=host"])
    rows = Sessions.from_table(sample_sessions.rows.table, MaskConfig())
    labels = np.arange(len(rows)) % len(model.classes)
    screened = replace(model.novelty).strangeness(rows, labels, model.config)
    monkeypatch.setattr(sketches, "_SCREENED_WORDS", 0)
    whole = replace(model.novelty).strangeness(rows, labels, model.config)
    assert np.array_equal(screened, whole) and len(np.unique(whole)) > 20
