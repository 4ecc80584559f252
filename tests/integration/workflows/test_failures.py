"""Once a model is learned, a failure costs only the step that failed."""

import json
from pathlib import Path

import pytest

import flowsift
from flowsift.errors import InputError
from flowsift.tracking.registry import fetch_model
from helpers import SAMPLE, mlflow_runs

FLOWS = SAMPLE / "flows.csv.xz"
QUICK = [
    *("elm.polish_steps=50", "elm.swarm.iterations=2", "elm.swarm.particles=2"),
    *("elm.selection.keep=1", "data.max_rows=600", "cluster.workers=1"),
]


def fail(*_, **__):
    raise OSError("out of order")


@pytest.mark.parametrize(
    ("broken", "step"),
    [
        ("flowsift.workflows.train.fit_xgboost", "XGBoost"),
        ("flowsift.workflows.reporting.audit", "The audit"),
        ("flowsift.workflows.train.render", "The report"),
        ("flowsift.workflows.train.score_model", "Testing"),
        ("mlflow.MlflowClient.create_run", "Tracking"),
        ("mlflow.MlflowClient.set_tag", "Tracking"),
        ("mlflow.MlflowClient.log_artifacts", "Uploading to MLflow"),
    ],
)
def test_a_failed_step_costs_only_itself(tmp_path, monkeypatch, broken, step):
    (tmp_path / "report.html").write_text("an earlier model's")
    monkeypatch.setattr(broken, fail)
    result = flowsift.train(FLOWS, tmp_path, settings=QUICK)
    monkeypatch.undo()
    (failure,) = result["failures"]
    assert failure.startswith(f"{step} failed") and failure.endswith("out of order")
    assert flowsift.evaluate(tmp_path, FLOWS)["accuracy"] > 0.5
    record = json.loads((tmp_path / "model.json").read_text())["training"]
    assert (record["test"]["accuracy"], record["run_id"]) == (result["accuracy"], result["run_id"])
    assert (result["accuracy"] is None) == (step == "Testing")
    assert (result["xgboost"] is None) == (step in ("Testing", "XGBoost"))
    if step == "The report":
        assert result["report"] is None and not (tmp_path / "report.html").exists()
    else:
        assert failure in Path(result["report"]).read_text()
    if step != "Tracking":
        (run,) = mlflow_runs(f"attributes.run_id = '{result['run_id']}'")
        assert run.info.status == "FINISHED" and failure in run.data.tags["mlflow.note.content"]


def test_a_home_that_cannot_be_written_costs_the_tracking_and_checkpoints(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with monkeypatch.context() as changed:
        changed.setenv("FLOWSIFT_HOME", str(tmp_path / "file/home"))
        result = flowsift.train(FLOWS, tmp_path / "m", settings=[*QUICK, "cluster.checkpoint_s=0"])
        with pytest.raises(InputError, match=r"mlflow\.db"):
            flowsift.register(tmp_path / "m", "late")
    steps = [failure.partition(" failed")[0] for failure in result["failures"]]
    assert steps == ["Tracking", "Saving a checkpoint"] and result["run_id"] is None
    assert fetch_model(flowsift.register(tmp_path / "m", "late")["uri"]).weights


def test_test_rows_that_are_scored_again_say_so(tmp_path):
    first, second = (
        flowsift.train(FLOWS, tmp_path / name, settings=QUICK, seed=77) for name in "ab"
    )
    assert (first["test_scorings"], first["retest"], second["test_scorings"]) == (1, [], 2)
    assert "scored 2 times" in Path(second["report"]).read_text()
