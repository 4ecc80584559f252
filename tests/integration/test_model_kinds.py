"""A third kind of model is one class and one registration."""

import sys
from dataclasses import dataclass

import numpy as np
import pytest

import flowsift
from flowsift.compute.arrow import to_numpy
from flowsift.compute.probabilities import softmax
from flowsift.config import METHODS, Method
from flowsift.data.schemas import SessionSchema
from flowsift.models.base import Model
from flowsift.models.prediction import Prediction
from helpers import SAMPLE


@dataclass
class NearestMean(Model):
    """By a session's first packet sizes."""

    means: np.ndarray

    @classmethod
    def fit(cls, split, config, runtime):
        rows, held = split.train, split.is_validation
        model = cls(config, rows.classes, rows.schema, {}, None)
        inputs, classes = model.inputs(rows.table), range(len(rows.classes))
        model.means = np.stack([inputs[~held & (rows.labels == each)].mean(0) for each in classes])
        return model, model.predict(inputs[held]).probabilities

    def stored(self):
        return {}, {"means": self.means}

    @classmethod
    def restore(cls, manifest, config, arrays):
        classes = manifest["model"]["classes"]
        return cls(config, classes, SessionSchema(), manifest["training"], arrays["means"])

    def inputs(self, table):
        return np.arcsinh(to_numpy(table["sizes"])[:, :6])

    def join(self, parts):
        return np.concatenate(parts)

    def made_up(self, rows):
        return np.zeros((rows, 6))

    def predict(self, inputs):
        probabilities = softmax(-np.linalg.norm(inputs[:, None] - self.means, axis=2))
        return Prediction.of(probabilities, np.zeros_like, np.zeros(len(inputs), int))


def test_it_is_trained_reported_stored_scored_and_applied(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nearest_mean", sys.modules[__name__])
    monkeypatch.setitem(METHODS, "nearest", Method("nearest_mean:NearestMean", "sessions"))
    result = flowsift.train(SAMPLE / "apps", tmp_path, method="nearest")
    assert (result["method"], result["failures"]) == ("nearest", []) and result["accuracy"] > 0.7
    assert flowsift.evaluate(tmp_path, SAMPLE / "apps")["accuracy"] > 0.7
    labels = flowsift.classify(tmp_path, SAMPLE / "apps/ssh")["label"]
    assert labels.mode()[0] == "ssh"
    with pytest.raises(flowsift.InputError, match="the nearest method needs captures"):
        flowsift.train(SAMPLE / "flows.csv.xz", tmp_path, method="nearest")
