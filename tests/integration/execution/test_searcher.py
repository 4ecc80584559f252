"""What the search does when Tune reports that a trial's process died."""

import json
import math
from dataclasses import asdict

import pytest

from flowsift.config import load_config
from flowsift.execution.tune import _Searcher
from flowsift.io.storage import Location
from flowsift.search.record import SearchRecord
from flowsift.search.space import Space
from flowsift.search.trial import Trial


@pytest.mark.parametrize(("deaths", "state"), [(2, "complete"), (3, "failed")])
def test_a_trial_is_tried_again_with_the_same_settings(tmp_path, deaths, state):
    config, ended = load_config(None, ["cluster.retries=2"], method="elm"), []
    record = SearchRecord(Location.of(tmp_path), "search", Space.load("elm", config), {})
    searcher = _Searcher(record, config, [0], [], math.inf, ended.append)
    first = searcher.suggest("0")
    for attempt in range(deaths):
        assert searcher.suggest("idle") is None and not ended
        searcher.on_trial_complete(str(attempt), error=True)
        assert searcher.suggest(str(attempt + 1)) == (first if attempt < 2 else searcher.FINISHED)
    if state == "complete":
        trial = Trial(0, json.loads(first["settings"]), validation={"loss": 0.1})
        searcher.on_trial_complete(str(deaths), {"trial": json.dumps(asdict(trial))})
    assert [trial.state for trial in ended] == [state] and list(record.trials) == [0]
    assert searcher.suggest("last") == searcher.FINISHED
