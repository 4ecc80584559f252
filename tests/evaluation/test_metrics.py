import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

from flowsift.compute import metrics
from flowsift.evaluation.score_table import corrected_t, mcnemar, score_table
from flowsift.evaluation.scoring import Scored


def test_scores_agree_with_scikit_learn():
    truth, predicted = np.random.default_rng(0).choice([0, 1, 2, 5], (2, 300))
    assert metrics.headline(truth, predicted) == pytest.approx(
        {
            "accuracy": (truth == predicted).mean(),
            "macro_f1": f1_score(truth, predicted, average="macro"),
        }
    )


def test_a_row_without_a_label_is_wrong():
    assert metrics.headline(np.array([0, 1, 1]), np.array([0, 1, -1]))["accuracy"] == pytest.approx(
        2 / 3
    )


def test_intervals_and_tests():
    rows = np.arange(50)
    ours, peer = (
        Scored(["a", "b"], 0 * rows, 1 * wrong, np.ones(50), 1, 1)
        for wrong in (rows < 5, (rows > 2) & (rows < 15))
    )
    row = score_table({"ours": [ours], "xgboost": [peer]})[0]
    assert row["interval"] == pytest.approx((0.7864, 0.9565), abs=1e-4)  # Wilson's, for 45 of 50
    assert row["p_value"] == pytest.approx(2 * (1 + 13 + 78 + 286) / 2**13)  # 3 losses in 13
    assert mcnemar(ours.right, ours.right) == 1
    # Variance 2.5, corrected by 1/5 + 1/4.
    error = (2.5 * 0.45) ** 0.5
    assert corrected_t(np.arange(1.0, 6), 5) == pytest.approx(
        (2.7764 * error, 2 * stats.t.sf(3 / error, 4)), rel=1e-4
    )


def test_calibration_error_by_hand():
    sums = metrics.calibration_sums(
        np.array([0.95, 0.95, 0.55, 0.55]), np.array([True, True, False, False])
    )
    assert metrics.calibration_error(sums, 4) == pytest.approx((0.1 + 1.1) / 4)
