import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import flowsift
from flowsift.config import load_config
from flowsift.errors import InputError
from flowsift.evaluation.score_table import corrected_t
from flowsift.execution.connection import connected
from flowsift.models.runtime import Runtime
from flowsift.research.compare import _split
from flowsift.research.methods import Candidate
from flowsift.research.running import run_candidate
from flowsift.workflows.training_data import read_training_data
from helpers import QUICK_ELM, SAMPLE, mlflow_runs, open_browser

MARKUP = '<img src=x onerror="document.title=1">$\\bad{$'


@pytest.fixture(scope="module")
def ray():
    with connected():
        yield


def test_every_session_method_runs_on_the_same_rows(ray, tmp_path):
    for name in ("ssh", "database", "web"):
        shutil.copytree(
            SAMPLE / "apps" / name,
            tmp_path / "in" / name,
            ignore=shutil.ignore_patterns("*-[45].*"),
        )
    table = flowsift.compare(
        tmp_path / "in", tmp_path / "out", settings=["ensemble.epochs=2"]
    ).set_index("model")
    assert table.index.tolist() == [
        "2d-cnn",
        "1d-cnn",
        "hast-1",
        "hast-2",
        "sam",
        "xgboost",
        "knn",
        "hard-vote",
        "soft-vote",
        "e2e-cel",
        "paper",
        "default",
    ]
    data = read_training_data(tmp_path / "in", load_config(None, ["ensemble.epochs=2"]))
    split = data.split()
    for name in ("knn", "default"):
        alone = run_candidate(Candidate(name, data.config), split, Runtime()).scored
        assert table["accuracy"][name] == alone.right.mean()
    rows_right = table["accuracy"].to_numpy() * len(split.test)
    assert rows_right == pytest.approx(rows_right.round()) and table["accuracy"]["soft-vote"] > 0.6
    assert table["train_seconds"]["hard-vote"] == pytest.approx(
        table["train_seconds"][:5].sum(), abs=0.1
    ), "the votes reuse the experts"
    assert len(mlflow_runs(f"tags.`mlflow.parentRunId` = '{table.attrs['run_id']}'")) == 12


def test_flow_methods_over_repeated_folds_and_a_report_in_which_labels_stay_text(ray, tmp_path):
    flows = pd.read_csv(SAMPLE / "flows.csv.xz")[::3].replace("port-scan", MARKUP)
    flows.iloc[::40, -1] = MARKUP  # wrong labels, so that the folds' scores differ
    flows.to_csv(tmp_path / "t.csv", index=False)
    table = flowsift.compare(
        tmp_path / "t.csv", tmp_path, folds=2, repeats=2, settings=QUICK_ELM
    ).set_index("model")
    assert table.index.tolist() == [
        "elm",
        "ga-elm",
        "qpso-elm",
        "gwo-elm",
        "mlp",
        "random-forest",
        "xgboost",
        "paper",
        "default",
    ]
    data = read_training_data(tmp_path / "t.csv", load_config(None, QUICK_ELM))
    network, trees = (
        np.array(
            [
                run_candidate(
                    Candidate(name, data.config), _split(data, 2, number), Runtime()
                ).scored.right.mean()
                for number in range(4)
            ]
        )
        for name in ("mlp", "xgboost")
    )
    half = corrected_t(network, 2)[0]
    assert half > 0 and table["interval"]["mlp"][0] == pytest.approx(network.mean() - half)
    assert table["p_value"]["mlp"] == pytest.approx(corrected_t(network - trees, 2)[1])
    assert table["accuracy"]["default"] > 0.9 and "2 × 2" in table.attrs["split"]
    with open_browser() as browser:
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert (
            MARKUP in page.inner_text("body")
            and page.locator("img").count() == 0
            and page.locator("svg").count() >= 7
        )
        assert [url for url in requests if not url.startswith("data:")] == [page.url]


def test_et_bert_needs_a_checkpoint_and_loads_the_published_layout(ray, tmp_path):
    with pytest.raises(InputError, match="pre-trained checkpoint"):
        flowsift.compare(SAMPLE / "apps", tmp_path, models=["et-bert"])
    pytest.importorskip("transformers", reason="the bert extra is not installed")
    words = [
        "[PAD]",
        "[SEP]",
        "[CLS]",
        "[UNK]",
        "[MASK]",
        *(f"{byte:02x}" for byte in range(256)),
        *(f"##{byte:02x}" for byte in range(256)),
    ]
    (tmp_path / "encryptd_vocab.txt").write_text("\n".join(words))
    weights = {
        f"embedding.{name}_embedding.weight": torch.randn(size, 16)
        for name, size in (("word", len(words)), ("position", 512), ("segment", 3))
    }
    layer = "encoder.transformer.0"
    for name in (
        *(f"self_attn.linear_layers.{n}" for n in range(3)),
        "self_attn.final_linear",
        "feed_forward.linear_1",
        "feed_forward.linear_2",
    ):
        weights |= {
            f"{layer}.{name}.weight": torch.randn(16, 16) / 4,
            f"{layer}.{name}.bias": torch.zeros(16),
        }
    for name in ("embedding.layer_norm", f"{layer}.layer_norm_1", f"{layer}.layer_norm_2"):
        weights |= {f"{name}.gamma": torch.ones(16), f"{name}.beta": torch.zeros(16)}
    torch.save(weights, tmp_path / "model.bin")
    assert flowsift.compare(SAMPLE / "apps", tmp_path / "out", models=["et-bert"], bert=tmp_path)[
        "model"
    ].tolist() == ["et-bert"]
    assert "is the published model only if" in (tmp_path / "out/report.html").read_text()
    del weights[f"{layer}.self_attn.final_linear.weight"]
    torch.save(weights, tmp_path / "model.bin")
    with pytest.raises(InputError, match="lacks 1 weights"):
        flowsift.compare(SAMPLE / "apps", tmp_path / "out", models=["et-bert"], bert=tmp_path)


def test_a_method_or_a_report_that_fails_costs_only_itself(ray, tmp_path, monkeypatch):
    def as_task(item, *others):
        from flowsift.research.running import _as_task

        if item[0].name == "xgboost":
            raise MemoryError
        return _as_task(item, *others)

    monkeypatch.setattr("flowsift.research.running._as_task", as_task)
    monkeypatch.setattr("flowsift.research.compare.render", None)
    flowsift.compare(
        SAMPLE / "flows.csv.xz", tmp_path, models=["xgboost", "default"], settings=QUICK_ELM
    )
    stored = json.loads((tmp_path / "comparison.json").read_text())
    assert [row["model"] for row in stored["rows"]] == ["default"] and stored["report"] is None
    assert stored["failures"][0] == "xgboost failed: MemoryError" and len(stored["failures"]) == 2
