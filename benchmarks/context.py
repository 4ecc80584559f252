"""Sessions in context on `fgnet`: trained on June, and tested on July beside tuned peers."""

import os
from functools import cache, partial

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

import flowsift
from common import DATA, FLOWSIFT, SCRATCH, fastest, report, run_parts, whole_command
from flowsift.compute.arrow import to_numpy
from flowsift.compute.threads import threads
from flowsift.config import load_config
from flowsift.data.sessions.clients import Timeline
from flowsift.evaluation.scoring import classify_table
from flowsift.io.storage import Location
from flowsift.models.kinds import fit_model
from flowsift.models.runtime import Runtime
from flowsift.models.store import load_model
from flowsift.workflows.training_data import read_training_data
from inputs import july_captures

JUNE, JULY = (DATA / f"captures/fgnet/{month}.parquet" for month in ("june", "july"))
MODEL = SCRATCH / "june"
AT_ONCE = {1: 98, 3: 95, 10: 91.5, 100: None}


@cache
def june_and_july():
    return read_training_data(JUNE, load_config(), JULY).split()


def alone_and_mixed(model, test):
    """Accuracy in percent: alone, then by how many captures share a client."""
    alone, timeline = model.predict(model.inputs(test.table)), Timeline.of(test.table)
    mixed = (model.new_neighbourhood().revised(timeline.overlaid(n, 10, 1), alone) for n in AT_ONCE)
    return [100 * float((each.labels == test.labels).mean()) for each in (alone, *mixed)]


def training():
    seconds, megabytes = whole_command(FLOWSIFT, "train", JUNE, "-o", MODEL)
    report(f"train on June, whole command ({megabytes:.0f} MB), s", seconds, at_most=360)
    report("on June's held-out captures", load_model(Location.of(MODEL)).training["test"])


def accuracy():
    flowsift.train(JUNE, MODEL, test="none")
    alone, *mixed = alone_and_mixed(load_model(Location.of(MODEL)), june_and_july().test)
    report("each session alone", alone, at_least=90)
    for (count, target), score in zip(AT_ONCE.items(), mixed, strict=True):
        report(f"{count} at once", score, at_least=target or round(alone, 2))
    result = flowsift.evaluate(MODEL, JULY)
    report("calibration error", result["calibration_error"], at_most=0.05)
    report("flagged unknown", result["unknown"]["false_alarms"], at_most=0.08)


def small_files():
    """Processor time, as whole commands. Run `accuracy` first."""

    def spent(source):
        before = sum(os.times()[2:4])
        whole_command(FLOWSIFT, "classify", MODEL, source, "-o", SCRATCH / "rows.csv")
        return sum(os.times()[2:4]) - before

    seconds = [min(spent(source) for _ in range(3)) for source in july_captures()]
    report(
        f"many files and one, {np.round(seconds, 1)} s; ratio", seconds[0] / seconds[1], at_most=1.5
    )


def unknown():
    """Eight apps are left out of training."""
    june = pq.read_table(JUNE)
    apps = np.random.default_rng(0).permutation(sorted(june["label"].unique().to_pylist()))
    pq.write_table(june.filter(pc.field("label").isin(apps[8:])), SCRATCH / "known.parquet")
    flowsift.train(SCRATCH / "known.parquet", SCRATCH / "known", test="none")
    for context in (False, True):
        flags = flowsift.evaluate(SCRATCH / "known", JULY, settings={"ensemble.context": context})
        report(f"context {context}, flagged", flags["unknown"]["flagged"], at_least=0.85)
        report("  false alarms", flags["unknown"]["false_alarms"], at_most=0.08)


def ablation():
    split, runtime = june_and_july(), Runtime()
    variants = {
        "default": {},
        "no selector": {"ensemble.experts": ["sizes+sequence"]},
        "no network": {"ensemble.experts": ["sizes"], "ensemble.epochs": 1},
        "the selector without the first expert's doubt": {"ensemble.selector": "glance"},
        "no SB or SF": {"ensemble.sb_weight": 0, "ensemble.sf_weight": 0},
    }
    models = {
        name: fit_model(split, load_config(None, own), runtime) for name, own in variants.items()
    }
    for name, model in models.items():
        micros = 1e6 * fastest(partial(classify_table, model, split.test.table)) / len(split.test)
        shares = model.training["shares"].items()
        costly = sum(share for route, share in shares if "sequence" in route)
        scores = np.round(alone_and_mixed(model, split.test), 1)
        report(name, f"{scores}, {micros:.1f} µs a row, {costly:.0%} of rows reach the network")


def peers():
    """XGBoost's depth is chosen on validation rows, which it then learns. Run `accuracy` first."""
    import xgboost

    def features(table):
        return np.c_[to_numpy(table["sizes"]), to_numpy(table["gaps"])].astype(np.float32)

    split = june_and_july()
    rows, held, labels = features(split.train.table), split.is_validation, split.train.labels

    def trained(name, used, **settings):
        trees = xgboost.XGBClassifier(n_estimators=150, n_jobs=threads(), **settings)
        file = SCRATCH / f"june-xgboost-{name}.ubj"  # kept, since it takes minutes
        if not file.exists():
            trees.fit(rows[used], labels[used]).save_model(file)
        trees.load_model(file)
        return trees

    tried = {depth: trained(depth, ~held, max_depth=depth) for depth in (6, 8)}
    depth = max(tried, key=lambda depth: tried[depth].score(rows[held], labels[held]))
    best, test = trained("all", slice(None), max_depth=depth), split.test
    right = best.predict(features(test.table)) == test.labels
    report(f"XGBoost, 150 rounds of depth {depth}", 100 * right.mean())
    theirs = fastest(lambda: best.predict_proba(features(test.table)), 2)
    ours = fastest(partial(classify_table, load_model(Location.of(MODEL)), test.table))
    report("µs a row: ours and XGBoost's", np.round(np.array([ours, theirs]) * 1e6 / len(test), 1))
    report("times as fast", theirs / ours, at_least=10)


def cesnet():
    """The network of 30pktTCNET at half its width, so that two cores train it in minutes."""
    import torch
    from cesnet_models.architectures.multimodal_cesnet_enhanced import Multimodal_CESNET_Enhanced

    def packets(table):
        sizes, millis = to_numpy(table["sizes"]), 1000 * to_numpy(table["gaps"])
        parts = millis.clip(0, 65_000), np.sign(sizes), abs(sizes).clip(0, 1500)
        return torch.tensor(np.stack(parts, axis=1), dtype=torch.float32)

    @torch.inference_mode()
    def share_right(rows, labels):
        scores = torch.cat([network.eval()(batch, None) for batch in rows.split(512)])
        return 100 * float((scores.argmax(dim=1).numpy() == labels).mean())

    torch.manual_seed(0)
    split, epochs = june_and_july(), 8
    rows, held, labels = packets(split.train.table), split.is_validation, split.train.labels
    network = Multimodal_CESNET_Enhanced(
        len(split.train.classes), cnn_ppi_channels=(96, 128, 192, 224), cnn_ppi_blocks_dropout=0.1
    )
    data = torch.utils.data.TensorDataset(rows[~held], torch.tensor(labels[~held]).long())
    batches = torch.utils.data.DataLoader(data, 256, shuffle=True, drop_last=True)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, epochs * len(batches))
    for _ in range(epochs):
        for batch, truth in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network.train()(batch, None), truth).backward()
            optimizer.step()
            schedule.step()
        report("  on validation rows", share_right(rows[held], labels[held]))
    report("CESNET's network", share_right(packets(split.test.table), split.test.labels))


if __name__ == "__main__":
    run_parts(training, accuracy, small_files, peers, cesnet, unknown, ablation)
