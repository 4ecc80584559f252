import numpy as np
import pytest

from flowsift.config import EnsembleConfig
from flowsift.data.sessions.views import Sessions
from flowsift.models.runtime import Runtime
from flowsift.models.sessions.ensemble import Agreement, Ensemble
from flowsift.models.sessions.stacking import calibrate_agreement, fit_members, route_scores

EVERY_VIEW, SIZES_ALONE = 7, 2


def blended():
    return Ensemble(EnsembleConfig(experts=["sizes+ngrams+name"]), 3)


@pytest.mark.parametrize(
    ("named", "views", "agreement"),
    [
        ([1, 1, 1], EVERY_VIEW, Agreement.UNANIMOUS),
        ([0, 1, 1], EVERY_VIEW, Agreement.SPLIT),
        ([1, 0, 1], EVERY_VIEW, Agreement.SPLIT),
        ([1, 1, 0], EVERY_VIEW, Agreement.SPLIT),
        ([1, 1, 0], 3, Agreement.UNANIMOUS),  # the row has no name
        ([1, 0, 2], SIZES_ALONE, Agreement.ALONE),
    ],
)
def test_only_members_that_can_read_a_row_have_a_say(named, views, agreement):
    scores = np.eye(3)[named][:, None]
    _, found = blended().blend(
        np.zeros(1, int), np.array([views]), lambda member, _: scores[member]
    )
    assert found.tolist() == [agreement]


def test_confidence_follows_agreement_and_no_label_changes():
    """Rows on which the members agree are right 98% of the time, and the others 50%."""
    random, rows = np.random.default_rng(0), 4000
    named, is_split = random.integers(3, size=rows), np.arange(rows) % 4 == 0
    scores = np.eye(3, dtype=np.float32)[[named, named, (named + is_split) % 3]]
    scores[2, is_split] /= 10
    is_right = random.random(rows) < np.where(is_split, 0.5, 0.98)
    labels = np.where(is_right, named, (named + 2) % 3)
    ensemble, chosen, views = blended(), np.zeros(rows, int), np.full(rows, EVERY_VIEW)
    before = route_scores(ensemble, chosen, scores, views)
    calibrate_agreement(ensemble, chosen, scores, labels, views)
    after = np.exp(route_scores(ensemble, chosen, scores, views))
    assert (after.argmax(axis=1) == before.argmax(axis=1)).all()
    assert after.max(axis=1)[~is_split] == pytest.approx(0.98, abs=0.01)
    assert after.max(axis=1)[is_split] == pytest.approx(0.5, abs=0.04)


def test_the_selector_s_scores_come_from_experts_that_did_not_see_the_row():
    random, sessions = np.random.default_rng(0), Sessions.made_up(300)
    sessions.sizes[:], labels = random.integers(1, 400, (300, 30)), random.integers(2, size=300)
    ensemble = Ensemble(EnsembleConfig(experts=["sizes"]), 2)
    (scores,) = fit_members(ensemble, sessions, labels, np.arange(300), 0, Runtime())
    assert (ensemble.members["sizes"].scores(sessions).argmax(axis=1) == labels).mean() > 0.9
    assert (scores.argmax(axis=1) == labels).mean() < 0.65
