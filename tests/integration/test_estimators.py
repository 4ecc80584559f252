import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import flowsift
from helpers import QUICK_ELM, SAMPLE

ELM = flowsift.PsoElmClassifier(
    settings=(
        "elm.polish_steps=60",
        "elm.swarm.iterations=1",
        "elm.swarm.particles=2",
        "elm.selection.keep=1",
    )
)
ENSEMBLE = flowsift.EnsembleClassifier(
    settings=("ensemble.epochs=2", "ensemble.options.trees.rounds=10")
)


@parametrize_with_checks([ELM, ENSEMBLE])
def test_scikit_learn_s_checks(estimator, check):
    check(estimator)


def test_sessions_from_read_can_be_cross_validated():
    rows = flowsift.read(SAMPLE / "apps")
    assert (
        cross_val_score(
            ENSEMBLE, rows, rows["label"], groups=rows["file"], cv=StratifiedGroupKFold(2)
        ).min()
        > 0.9
    )


def test_flows_from_read_can_be_fitted():
    rows = flowsift.read(SAMPLE / "flows.csv.xz")
    features, held = rows.drop(columns=["file", "label"]), np.arange(len(rows)) % 4 == 0
    assert (
        flowsift.PsoElmClassifier(settings=QUICK_ELM)
        .fit(features[~held], rows["label"][~held])
        .score(features[held], rows["label"][held])
        > 0.97
    )
