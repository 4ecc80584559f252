"""The ELM: its scores on the corrected CICIDS2017, and its speed on a table of the paper's size."""

import json
import subprocess
import time
from functools import partial

import numpy as np
import torch

import flowsift
from common import DATA, FLOWSIFT, SCRATCH, fastest, peer_python, report, run_parts, whole_command
from flowsift.compute.torch_threads import one_thread
from flowsift.config import load_config
from flowsift.data.flows.features import feature_matrix
from flowsift.evaluation.peer import fit_xgboost
from flowsift.evaluation.scoring import classify_table, score_model, score_peer
from flowsift.execution.connection import connected
from flowsift.io.storage import Location
from flowsift.models.flows.fitness import Objective, Scorer
from flowsift.models.kinds import fit_model
from flowsift.models.runtime import Runtime
from flowsift.models.store import load_model
from flowsift.workflows.training_data import read_training_data
from inputs import corrected_flows, paper_sized

UNTUNED = {"elm.swarm.particles": 1, "elm.swarm.iterations": 0, "elm.polish_steps": 0}
TASKS = {
    "DDoS or benign": (corrected_flows("BENIGN", "DDoS"), {}, "accuracy", 0.9995),
    "any attack or benign": (corrected_flows(), {"data.binary": True}, "accuracy", 0.9985),
    "16 classes": (corrected_flows(), {}, "macro_f1", 0.93),
}
# Its best test accuracy in any epoch, and the seconds until it first reached it.
INTELELM = """
import json, sys, time, numpy as np, intelelm
rows = np.load(sys.argv[1])
model = intelelm.MhaElmClassifier(
    (117,), "sigmoid", "AS", "OriginalPSO", {"epoch": 10, "pop_size": 10}, seed=0)
start = time.perf_counter()
model.fit(rows["train"], rows["labels"])
seconds, history = time.perf_counter() - start, model.optimizer.history
scores = []
for best in history.list_global_best:
    model.network.decode(best.solution, rows["train"], model.y_temp)
    scores.append(float((model.predict(rows["test"]) == rows["truth"]).mean()))
later = sum(history.list_epoch_time[int(np.argmax(scores)) + 1:])
print(json.dumps([max(scores), seconds - later]))
"""


def scores():
    """Five seeds, each with its own quarter of the rows held out."""
    for task, (files, settings, metric, target) in TASKS.items():
        loaded, results = (
            read_training_data(files, load_config(None, settings | {"split.test": 0.25})),
            {},
        )
        for seed in range(5):
            loaded.config = config = loaded.config.updated({"seed": seed})
            parts, runtime = loaded.split(), Runtime()
            variants = {"default": {}, "swarm alone": {"elm.polish_steps": 0}, "untuned": UNTUNED}
            for name, each in variants.items():
                model = fit_model(parts, config.updated(each), runtime)
                results.setdefault(name, []).append(score_model(model, parts.test).summary())
            trees = score_peer(fit_xgboost(parts.train, config), parts.train.classes, parts.test)
            results.setdefault("xgboost", []).append(trees.summary())
        for name, own in results.items():
            for key in dict.fromkeys(("accuracy", metric)):
                values = np.array([each[key] for each in own])
                goal = target if (name, key) == ("default", metric) else None
                report(f"{task}, {name}, {key} {values.round(5)}", values.mean(), at_least=goal)
        report(
            f"{task}, calibration error",
            max(each["calibration_error"] for each in results["default"]),
        )


def unknown():
    """Each attack is left out once, with a third of the others."""
    names = sorted({file.name.rpartition("_")[0] for file in corrected_flows()} - {"BENIGN"})
    shares = {}
    for left_out in (names[turn::3] for turn in range(3)):
        known = corrected_flows("BENIGN", *(name for name in names if name not in left_out))
        model = SCRATCH / "known"
        flowsift.train(known, model, settings={"cluster.workers": 1}, test="none")
        for name in left_out:
            rows = flowsift.classify(model, corrected_flows(name))
            noticed = rows["unknown"] | (rows["label"] != "BENIGN")
            shares[name] = rows["unknown"].mean(), noticed.mean()
            report(f"{name}: flagged; flagged or called an attack", np.round(shares[name], 3))
    report("the mean over attacks", np.mean(list(shares.values()), axis=0).round(3))


def speed():
    table, model = paper_sized(), SCRATCH / "timed"
    seconds, megabytes = whole_command(FLOWSIFT, "train", table, "-o", model)
    report(f"train on 225,709 rows, whole command ({megabytes:.0f} MB), s", seconds, at_most=36)
    loaded = read_training_data(table, load_config())
    parts, ours = loaded.split(), partial(classify_table, load_model(Location.of(model)))
    trees = fit_xgboost(parts.train, loaded.config)
    # In turns, so that a busy spell on the machine slows both.
    turns = [
        [fastest(partial(each, loaded.rows.table), 2) for each in (ours, trees)] for _ in range(5)
    ]
    own, theirs = np.min(turns, axis=0)
    report(
        "prediction, µs a row: ours and XGBoost's",
        np.round([own * 1e6 / 225_709, theirs * 1e6 / 225_709], 3),
    )
    report("prediction, times as fast as XGBoost", theirs / own, at_least=5)


def particles():
    random = np.random.default_rng(0)
    inputs = random.random((203_138, 52), np.float32)
    objective = Objective(
        inputs, inputs[:, :1].round(), np.ones(len(inputs), np.float32), 117, True, None
    )
    swarm, scorer = objective.start(100, random), Scorer(objective)
    rows = torch.tensor(inputs[:, :51])
    weights = torch.randn(51, 117)
    out = torch.empty(203_138, 117)
    with one_thread():
        bare = fastest(lambda: torch.mm(rows, weights, out=out))
        own = fastest(lambda: scorer(swarm[:1]))
    report(f"a particle ({own * 1e3:.1f} ms), times its bare product", own / bare, at_most=1.5)
    with connected():
        from flowsift.execution.swarm import task_scorer

        scorers = (task_scorer(objective, tasks=tasks, retries=0) for tasks in (1, 2))
        one, two = (fastest(lambda score=score: score(swarm), runs=5) for score in scorers)
    report("100 particles, two workers against one", one / two, at_least=1.7)


def intelelm():
    """Both start from rows in memory. The peer gets ours already scaled, which helps it."""
    loaded = read_training_data(paper_sized(), load_config())
    parts, start = loaded.split(), time.perf_counter()
    model = fit_model(parts, loaded.config)
    seconds = time.perf_counter() - start
    accuracy = score_model(model, parts.test).right.mean()
    train, test = (
        model.elm.scale(feature_matrix(each.table, model.schema.columns)).T
        for each in (parts.train, parts.test)
    )
    np.savez(
        SCRATCH / "rows.npz",
        train=train,
        test=test,
        labels=parts.train.labels,
        truth=parts.test.labels,
    )
    output = subprocess.check_output(
        [peer_python(), "-c", INTELELM, SCRATCH / "rows.npz"], text=True
    )
    best, peer_seconds = json.loads(output.splitlines()[-1])
    report("IntelELM: best accuracy and s", (best, round(peer_seconds, 1)))
    report("default: accuracy and s", (float(accuracy), round(seconds, 1)))
    # The shortest run that is as accurate, chosen from a ladder as the peer's best epoch is.
    for steps in (0, 100, 300, 1000, 3000):
        quick = {"elm.selection.keep": 1, "elm.swarm.iterations": 3, "elm.polish_steps": steps}
        start = time.perf_counter()
        model = fit_model(parts, loaded.config.updated(quick))
        seconds = time.perf_counter() - start
        if score_model(model, parts.test).right.mean() >= best:
            report(
                f"times as fast to its accuracy ({steps} steps, {seconds:.2f} s)",
                peer_seconds / seconds,
                at_least=10,
            )
            return
    report("its accuracy", "not reached by a short run")


def paper():
    """The published preset on DDoS against benign."""
    settings = {"split.test": 0.1, "seed": 42}
    result = flowsift.train(
        corrected_flows("BENIGN", "DDoS"), SCRATCH / "paper", config="paper", settings=settings
    )
    model = load_model(Location.of(result["model"]))
    found = {key: result[key] for key in ("accuracy", "us_per_row", "seconds", "rows")}
    report(
        "paper",
        found
        | {
            "features": len(model.schema.columns),
            "converged": model.training["swarm"]["converged_at"],
        },
    )


def later_sets():
    """Both presets as attack against benign: trained on each later set, and moved from 2017."""
    flows, binary = DATA / "flows", {"data.binary": True, "cluster.workers": 1}
    old = [flows / "cicids2017-sample", flows / "cicids2017-friday-attacks"]
    later = {
        "IDS2018": [flows / "ids2018-sample"],
        "DDoS2019": [flows / "ddos2019-heads", flows / "ddos2019-dns"],
    }
    for preset in ("default", "paper"):
        flowsift.train(old, SCRATCH / "2017", config=preset, settings=binary, test="none")
        for name, source in later.items():
            own = flowsift.train(source, SCRATCH / name, config=preset, settings=binary)
            moved = flowsift.evaluate(SCRATCH / "2017", source)["accuracy"]
            found = own["accuracy"], own["xgboost"]["accuracy"], own["rows"]["test"], moved
            report(
                f"{preset} on {name}: accuracy, XGBoost's, test rows, transferred",
                np.round(found, 4),
            )


if __name__ == "__main__":
    run_parts(scores, unknown, speed, particles, intelelm, paper, later_sets)
