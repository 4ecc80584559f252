import numpy as np
import pytest

import wire
from flowsift.compute.probabilities import log_odds
from flowsift.io.storage import Location
from flowsift.models.flows.explain import shapley_values
from flowsift.models.sessions.explain import occlusions
from flowsift.models.sessions.fields import fields
from flowsift.models.store import load_model


def test_fields_cover_a_payload_in_its_protocol_s_terms():
    for payload, wanted in (
        (wire.client_hello("a.example")[:784], "TLS server name extension"),
        (b"GET / HTTP/1.1\r\nUser-Agent: x\r\n\r\nbody", "HTTP User-Agent header"),
        (bytes(70), "bytes 64-69"),
    ):
        parts = fields(payload)
        assert [start for start, _, _ in parts] + [len(payload)] == [0] + [
            end for _, end, _ in parts
        ]
        assert any(name.startswith(wanted) for _, _, name in parts)


def test_removing_the_named_columns_changes_more_than_removing_others(ddos, sample_flows):
    model = load_model(Location.of(ddos["model"]))
    features = model.inputs(sample_flows.rows.table[::20])
    labels, usual = model.elm.probabilities(features).argmax(axis=1), np.median(features, axis=1)
    order = np.argsort(-shapley_values(model.elm, model.novelty, features, labels), axis=1)

    def odds_without(places):
        changed = features.copy()
        changed[places.T, np.arange(len(labels))] = usual[places.T]
        return log_odds(model.elm.probabilities(changed), labels)

    others = np.random.default_rng(0).permuted(order[:, 3:], axis=1)[:, :3]
    assert (odds_without(order[:, :3]) < odds_without(others)).mean() > 0.7


def test_shapley_values_add_up_to_the_prediction(ddos, sample_flows):
    model = load_model(Location.of(ddos["model"]))
    features = model.inputs(sample_flows.rows.table[::100])
    labels = np.zeros(features.shape[1], int)
    remainder = log_odds(model.elm.probabilities(features), labels) - shapley_values(
        model.elm, model.novelty, features, labels
    ).sum(axis=1)
    assert remainder == pytest.approx(remainder[0], abs=1e-3)


def test_removing_the_named_part_of_a_session_changes_more_than_removing_another(
    apps, sample_sessions
):
    model = load_model(Location.of(apps["model"]))
    sessions = model.inputs(sample_sessions.rows.table[::10])
    verdicts, dice, falls = model.predict(sessions), np.random.default_rng(0), []
    for row, label in enumerate(verdicts.labels):
        named, *rest = occlusions(model.ensemble, sessions[row : row + 1], label)
        odds = [
            log_odds(model.ensemble.probabilities(each), label)[0]
            for each in (named.without, rest[dice.integers(len(rest))].without)
        ]
        falls.append(odds[0] < odds[1])
    assert np.mean(falls) > 0.85
