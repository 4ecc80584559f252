"""The ensemble beside its peers on the same folds, with its ablation and its harder cases."""

import time
from functools import partial

import numpy as np
import pyarrow as pa
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

import flowsift
from common import DATA, SCRATCH, captures, fastest, report, run_parts
from flowsift.compute.arrow import to_arrow, to_numpy
from flowsift.compute.threads import threads
from flowsift.config import load_config
from flowsift.data.counts import RowCounts
from flowsift.data.groups import fold_numbers
from flowsift.data.schemas import SessionSchema
from flowsift.data.splits import grouping_of, split_around, split_rows
from flowsift.evaluation.peer import fit_estimator, fit_xgboost
from flowsift.evaluation.scoring import classify_table, score_model, score_peer
from flowsift.io.storage import Location
from flowsift.models.kinds import fit_model
from flowsift.models.runtime import Runtime
from flowsift.models.store import PackedModel
from flowsift.research.methods import study_candidates
from flowsift.workflows.training_data import read_training_data

SEEDS = range(10)
CONFIG = load_config()
OLD, NEW, MISC = (captures(f"but-android/{name}") for name in ("android71", "android81", "misc"))
# These need no trees of their own, so the default's are reused.
CHEAP_VARIANTS = [
    each for each in study_candidates("ablation", CONFIG, ()) if each.config.mask == CONFIG.mask
][1:-1]


def sizes_and_gaps(table):
    return np.c_[to_numpy(table["sizes"]), to_numpy(table["gaps"])].astype(np.float32)


def every_view(table):
    return SessionSchema().peer_features(table, CONFIG.mask)


def fit_peer(kind, features, rows, config):
    return fit_estimator(kind(n_jobs=threads(), random_state=config.seed), features, rows)


PEERS = {
    "xgboost": fit_xgboost,
    "xgboost on sizes": partial(fit_peer, XGBClassifier, sizes_and_gaps),
    "forest": partial(fit_peer, RandomForestClassifier, every_view),
    "forest on sizes": partial(fit_peer, RandomForestClassifier, sizes_and_gaps),
}


def measure(name, config, parts, results, runtime=None):
    start = time.perf_counter()
    if name in PEERS:
        model = classify = PEERS[name](parts.train, config)
        scored = score_peer(model, parts.train.classes, parts.test, time.perf_counter() - start)
    else:
        model = fit_model(parts, config, runtime)
        classify = partial(classify_table, model)
        scored = score_model(model, parts.test, time.perf_counter() - start)
    runs = 3 if name in ("paper", "forest", "forest on sizes") else 20
    scored.us_per_row = fastest(partial(classify, parts.test.table), runs) * 1e6 / len(parts.test)
    figures = scored.summary()
    if name not in PEERS:
        alone = model.predict(model.inputs(parts.test.table)).labels
        figures["alone"] = (alone == parts.test.labels).mean()
    results.setdefault(name, []).append(figures)
    return model


def show(title, results):
    means = {}
    for name, own in results.items():
        means[name] = {key: np.mean([each[key] for each in own]) for key in own[0]}
        spread = np.std([each["accuracy"] for each in own], ddof=1) if len(own) > 1 else 0
        report(
            f"{title}, {name}",
            {key: round(float(value), 4) for key, value in (means[name] | {"sd": spread}).items()},
        )
    return means


def five_folds(title, source, margin):
    """Each fold is trained with another seed."""
    data, results = read_training_data(source, CONFIG).rows, {}
    grouping = grouping_of(data, "auto")
    folds = fold_numbers(data.labels, grouping.groups, 5, 0)
    for fold in range(5):
        config, runtime = CONFIG.updated({"seed": fold}), Runtime()
        parts = split_around(
            data, grouping, folds != fold, data[folds == fold], config, RowCounts()
        )
        variants = {"default": config} | {
            each.name: each.config.updated({"seed": fold}) for each in CHEAP_VARIANTS
        }
        for name, own in variants.items():
            measure(name, own, parts, results, runtime)
        for name in PEERS:
            measure(name, config, parts, results)
    means = show(title, results)
    ours, trees = means["default"], means["xgboost"]
    lead = 100 * (ours["alone"] - max(means[name]["accuracy"] for name in PEERS))
    report(f"{title}, points above the best peer, each session alone", lead, at_least=margin)
    report(f"{title}, times as fast", trees["us_per_row"] / ours["us_per_row"], at_least=1)
    report(f"{title}, calibration error", ours["calibration_error"], at_most=0.05)


def iscx():
    five_folds("ISCX", DATA / "captures/iscx-vpn2016-refined", 1)


def iot():
    five_folds("IoT", captures("iot-sentinel/iot-sentinel"), 1)


def android():
    loaded, results, harder = read_training_data(OLD, CONFIG, NEW), {}, {}
    for seed in SEEDS:
        loaded.config = config = CONFIG.updated({"seed": seed})
        parts = loaded.split()
        variants = {name: load_config(name, seed=seed) for name in ("fast", "accurate")}
        variants |= {
            each.name: each.config for each in study_candidates("ablation", config, ())[:-1]
        }
        for name, own in variants.items():
            model = measure(name, own, parts, results)
            if name == "default":
                for case, table in partial_views(parts.test.table).items():
                    harder.setdefault(case, []).append(
                        (model.predict(model.inputs(table)).labels == parts.test.labels).mean()
                    )
        for name in PEERS:
            measure(name, config, parts, results)
    means = show("Android 7.1 to 8.1", results)
    report("default", means["default"]["accuracy"], at_least=0.94)
    report("name hidden", means["name hidden"]["accuracy"], at_least=0.88)
    report(
        "with part of each session",
        {case: round(float(np.mean(own)), 3) for case, own in harder.items()},
    )


def calibration():
    """With so few test rows the error varies much from seed to seed, so it needs many."""
    loaded, results = read_training_data(OLD, CONFIG, NEW), {}
    for seed in range(40):
        loaded.config = config = CONFIG.updated({"seed": seed})
        parts = loaded.split()
        for name, hidden in (("default", False), ("name hidden", True)):
            own = config.updated({"mask.server_name": hidden})
            measure(name, own, parts, results)
    for name, own in results.items():
        errors = np.array([each["calibration_error"] for each in own])
        spread = f"sd {errors.std(ddof=1):.3f}, {(errors >= 0.05).sum()} seeds at 0.05 or more"
        report(f"{name}, calibration error ({spread})", errors.mean(), at_most=0.05)


def partial_views(table):
    """The sessions as they would be had the capture been cut, started late or stopped early."""
    sizes, payload, length = (
        to_numpy(table[name]) for name in ("sizes", "payload", "payload_length")
    )

    def changed(sizes, payload, length, named=True):
        views = {
            "sizes": sizes,
            "payload": payload * (np.arange(784) < length[:, None]),
            "payload_length": length.astype(np.int32),
        }
        views["gaps"] = to_numpy(table["gaps"]) * (sizes != 0)
        columns = dict(zip(table.column_names, table.columns, strict=True)) | {
            name: to_arrow(view) for name, view in views.items()
        }
        return pa.table(columns | ({} if named else {"server_name": pa.array([""] * len(table))}))

    cases = {"headers only": changed(sizes, payload, length * 0, named=False)}
    # Without its first eight packets a session is ciphertext, which the masks would blank.
    late = np.where(sizes[:, 8:9] != 0, np.pad(sizes[:, 8:], ((0, 0), (0, 8))), sizes)
    cases["mid-stream"] = changed(late, payload, length * 0, named=False)
    for count in (1, 2, 4, 8, 16):
        first = sizes * (np.arange(30) < count)
        cases[f"first {count}"] = changed(
            first, payload, np.minimum(length, abs(first).sum(axis=1))
        )
    return cases


def paper():
    loaded = read_training_data([OLD, NEW], load_config("paper"))
    parts, results = loaded.split(), {}
    model = measure("paper", loaded.config, parts, results)
    show("Android", results)
    report("shares", model.training["shares"])
    sessions = model.inputs(loaded.rows.table)
    alone = {
        name: fastest(lambda each=each: each.scores(sessions), 2)
        for name, each in model.ensemble.members.items()
    }
    routed = fastest(lambda: model.ensemble.probabilities(sessions), 2)
    report(
        "µs a row alone",
        {name: round(seconds * 1e6 / len(sessions)) for name, seconds in alone.items()},
    )
    report("times as fast as its slowest expert", max(alone.values()) / routed, at_least=2.7)
    report("times as fast as all five", sum(alone.values()) / routed, at_least=5)


def novelty_model(sources):
    """With `fast`, since the trees take most of the time and change few flags."""
    loaded = read_training_data(sources, load_config("fast"))
    parts = split_rows(loaded.rows, loaded.config, RowCounts(), test=False)
    model = fit_model(parts, loaded.config)
    model.training["background"] = []
    PackedModel.of(model).write(Location.of(SCRATCH / "novelty"))
    return SCRATCH / "novelty"


def flagged(model, sources, *settings):
    """The shares flagged: of the rows that `evaluate` scores, and of all that `classify` labels."""
    scored = flowsift.evaluate(model, sources, settings=settings)["unknown"]
    rows = flowsift.classify(model, sources, settings=settings)
    share = scored["false_alarms"] if scored["flagged"] is None else scored["flagged"]
    return share, rows["unknown"][rows["label"] != ""].mean()


def unknown():
    misc = [each for each in MISC.iterdir() if each.name != "seznam"]
    for title, known, others, target in (
        ("other Android apps", [OLD, NEW], misc, {"at_least": 0.85}),
        ("the same apps on 8.1", OLD, NEW, {"at_most": 0.1}),
    ):
        model = novelty_model(known)
        scored, labelled = flagged(model, others)
        report(f"{title} flagged ({labelled:.3f} by classify)", scored, **target)
        report("  with names hidden", flagged(model, others, "mask.server_name=true")[0])
    unknown_devices()


def unknown_devices():
    """Six devices are left out. Of the others, every fifth file measures the false alarms."""
    folder, shares = captures("iot-sentinel/iot-sentinel"), {}
    devices = read_training_data(folder, CONFIG).rows.classes
    for seed in range(6):
        order = [folder / name for name in np.random.default_rng(seed).permutation(devices)]
        files = [file for device in order[6:] for file in sorted(device.iterdir())]
        held = files[seed % 5 :: 5]
        model = novelty_model([file for file in files if file not in held])
        for by in ("session", "host"):
            for name, sources in (("left out", order[:6]), ("known", held)):
                found = flagged(model, sources, f"ensemble.unknown_by={by}")
                shares.setdefault((name, by), []).append(found)
    for (name, by), found in shares.items():
        scored, labelled = np.transpose(found)
        report(
            f"IoT devices {name}, by {by} {scored.round(2)} ({labelled.mean():.3f} by classify)",
            float(scored.mean()),
            at_least=0.8 if name == "left out" else None,
        )


if __name__ == "__main__":
    run_parts(android, calibration, unknown, iscx, iot, paper)
