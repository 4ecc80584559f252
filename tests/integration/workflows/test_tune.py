import json
import shutil
import subprocess

import pytest

import flowsift
from flowsift.cli import train
from flowsift.config import Config
from flowsift.errors import InputError
from flowsift.execution.connection import connected
from flowsift.io.storage import Location
from flowsift.models.runtime import Runtime
from flowsift.models.store import load_model
from flowsift.search.record import SearchRecord
from flowsift.search.space import Space
from flowsift.search.trial import Trial, TrialRunner, is_hopeless
from flowsift.tracking.registry import fetch_model
from flowsift.tracking.store import open_store
from helpers import (
    QUICK_ELM,
    ROOT,
    SAMPLE,
    as_options,
    command,
    family,
    kill_all,
    mlflow_runs,
    run_json,
    wait_for,
)

FLOWS = SAMPLE / "flows.csv.xz"


def test_a_killed_search_resumes_and_ends_with_the_number_asked_for(tmp_path):
    arguments = ["tune", FLOWS, "-o", tmp_path, "--trials", 12, *as_options(QUICK_ELM)]
    process = subprocess.Popen(command(*arguments))
    wait_for(lambda: len(list(tmp_path.glob("trials/*.json"))) >= 3)
    kill_all(family(process.pid))
    process.wait()
    kept = {path: path.read_bytes() for path in tmp_path.glob("trials/*.json")}
    result = run_json(*arguments)
    assert (
        (result["trials"], result["resumed"]) == (12, len(kept))
        and len(kept) < 12
        and result["accuracy"] > 0.95
    )
    assert all(path.read_bytes() == content for path, content in kept.items())
    assert (
        json.loads((tmp_path / "trials/00000.json").read_text())["settings"]["elm.swarm.c1"]
        == Config().elm.swarm.c1
    )

    children = mlflow_runs(f"tags.`mlflow.parentRunId` = '{result['run_id']}'")
    assert sorted(int(run.data.params["trial"]) for run in children) == list(range(12))
    assert (
        len({(tuple(sorted(run.data.params)), tuple(sorted(run.data.metrics))) for run in children})
        == 1
    )
    assert not mlflow_runs("attributes.status = 'RUNNING'")
    plots = {each.path for each in open_store()[0].list_artifacts(result["run_id"], "plots")}
    assert {"plots/importance.svg", "plots/contour.svg", "plots/pareto.svg"} <= plots

    for change, message in (
        ({"seed": 5}, "the data has changed|seed was 0"),
        ({"settings": [*QUICK_ELM, "elm.polish_steps=7"]}, "elm.polish_steps was 600"),
    ):
        with pytest.raises(InputError, match=message):
            flowsift.tune(FLOWS, tmp_path, **({"settings": QUICK_ELM} | change))
    (tmp_path / "space.yaml").write_text("parameters: {elm.ridge: {low: 0.1, high: 1}}")
    with pytest.raises(InputError, match="the space has changed"):
        flowsift.tune(FLOWS, tmp_path, settings=QUICK_ELM, space=tmp_path / "space.yaml")
    with pytest.raises(InputError, match="the data has changed"):
        flowsift.tune(FLOWS, tmp_path, settings=[*QUICK_ELM, "data.max_rows=500"])


def test_two_objectives_give_a_front_and_any_setting_can_vary(tmp_path):
    (tmp_path / "space.yaml").write_text(
        "speed: true\nsampler: grid\nparameters:\n  ensemble.experts: {choices: [[sizes],"
        " [ngrams+sizes]]}\n  capture.keep_headers: {choices: [false, true]}\n"
    )
    result = flowsift.tune(
        SAMPLE / "apps",
        tmp_path / "m",
        space=tmp_path / "space.yaml",
        choose=2,
        settings=["ensemble.options.trees.rounds=3"],
    )
    speeds, losses = (
        [point[name] for point in result["pareto"]] for name in ("us_per_row", "score")
    )
    assert (
        result["trials"] == 5
        and speeds == sorted(speeds)
        and losses == sorted(losses, reverse=True)
    )
    assert (
        result["best"] == {"ensemble.experts": ["sizes"], "capture.keep_headers": True}
        and result["rows"]["test"] == 61
    )


def test_poor_trials_stop_early(sample_flows, tmp_path):
    record = SearchRecord(Location.of(tmp_path), "x", Space.load("elm", sample_flows.config), {})
    for number in range(8):
        record.add(Trial(number, {}, validation={"loss": 1 + number}, early_loss=number / 10))
    assert [is_hopeless(loss, record.rivals()) for loss in (0.52, 0.53)] == [False, True]
    assert not is_hopeless(9, record.rivals()[:5]) and not is_hopeless(0.7, record.rivals()[::-1])
    runner = TrialRunner(sample_flows.config, sample_flows.split(), reload=None)
    stopped, finished = (runner.run(0, {}, [limit] * 6, Runtime()) for limit in (0.0, 9.0))
    assert (stopped.state, len(stopped.steps), finished.state, len(finished.steps)) == (
        "pruned",
        2,
        "complete",
        5,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("elm.hiden: {low: 1, high: 9}", "Did you mean 'elm.hidden'"),
        ("elm.ridge: {low: 1}", "low and high"),
        ("split.test: {choices: [0.1]}", "cannot vary"),
    ],
)
def test_a_bad_space_is_refused(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(f"parameters: {{{text}}}")
    with pytest.raises(InputError, match=message):
        Space.load(str(tmp_path / "s.yaml"), Config(method="elm"))


def test_a_search_that_goes_on_changes_no_stored_model_and_keeps_no_secret(tmp_path, home):
    (tmp_path / "rules.csv").write_text("file,label\n*ssh*,ssh\n*,other\n")
    (tmp_path / "space.yaml").write_text(
        "sampler: grid\nparameters:\n  ensemble.experts: {choices: [[sizes], [ngrams]]}\n"
        f"  data.labels: {{choices: ['file://{tmp_path}/rules.csv?token=SECRET']}}"
    )
    folder = tmp_path / "search"
    options = {
        "space": tmp_path / "space.yaml",
        "config": "fast",
        "settings": [f"data.labels=file://{tmp_path}/rules.csv?token=SECRET", "ensemble.epochs=1"],
    }
    with connected():
        first = flowsift.tune(SAMPLE / "apps", folder, trials=2, choose=1, **options)
        version = flowsift.register(folder, "searched")["uri"]
        uris = version, f"runs:/{first['run_id']}/model"
        weights = fetch_model(version).weights
        # As a search from before secrets were left out.
        manifest = (folder / "search.json").read_text()
        (folder / "search.json").write_text(manifest.replace("rules.csv", "rules.csv?token=SECRET"))
        second = flowsift.tune(SAMPLE / "apps", folder, trials=3, choose=2, **options)

    assert [fetch_model(uri).weights for uri in uris] == [weights, weights]
    assert fetch_model(f"runs:/{second['run_id']}/model").weights != weights
    for result in (first, second):
        history = open_store()[0].get_metric_history(result["run_id"], "accuracy")
        assert [point.value for point in history] == [result["accuracy"]] and not result["failures"]
    assert len(mlflow_runs(f"tags.`mlflow.parentRunId` = '{second['run_id']}'")) == 3

    (note,), (run,) = second["retest"], mlflow_runs(f"attributes.run_id = '{second['run_id']}'")
    assert (first["test_scorings"], second["test_scorings"], second["resumed"]) == (1, 2, 2)
    assert note in train.describe(second) and note in (folder / "report.html").read_text()
    assert note in run.data.tags["mlflow.note.content"]

    stored = [path for path in (*folder.rglob("*"), *home.rglob("*")) if path.is_file()]
    assert not [path for path in stored if b"token=SECRET" in path.read_bytes()]
    assert "SECRET" not in json.dumps(second)


def test_a_search_goes_on_with_the_experts_that_it_began_with(tmp_path):
    shutil.copytree(ROOT / "tests/stored/v3/ensemble-search", tmp_path / "s")
    result = flowsift.tune(
        SAMPLE / "apps", tmp_path / "s", trials=3, settings=["ensemble.epochs=3"]
    )
    assert result["resumed"] == 3
    assert load_model(Location.of(tmp_path / "s")).config.ensemble.selector == "glance"
