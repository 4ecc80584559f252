"""`attacks` on generated and on public floods, beside thresholds; and what flow models gain."""

import logging
import socket
import sys
from collections import Counter

import numpy as np

from common import DATA, FLOWSIFT, ROOT, SCRATCH, captures, report, run_parts, whole_command
from inputs import corrected_flows, synthetic

sys.path.append(str(ROOT / "scripts"))
import build_detector as build
import flowsift
import mixing
import scenes
import traffic
from flowsift.capture.packets import PacketCounts, read_packets
from flowsift.capture.record import SECOND
from flowsift.capture.targets import records as r
from flowsift.capture.targets.features import NAMES, window_matrix
from flowsift.capture.targets.watch import Watch
from flowsift.data.sources import find_files
from flowsift.floods.detector import is_telling, shipped
from flowsift.floods.finder import find_incidents
from flowsift.io.inputs import open_input

BENIGN = ("dns-server", "one-way-uplink", "modbus")
ARCHIVES = (
    *("but-android/android71", "but-android/android81", "but-android/misc"),
    *("iot-sentinel/iot-sentinel", "ndpi/ndpi"),
)
RATES = ("packets", "bytes", "flows", "sources", "held")
logging.disable(logging.WARNING)


def fastnetmon(file):
    """Whether a host gets 20,000 packets or 1,000 Mbit a second, in a 5 s moving average."""
    watch, seconds = Watch(), {}
    with open_input(file) as source:
        for batch in read_packets([source], PacketCounts(), other_protocols=True, join=False):
            seen = watch.see(batch.data, batch.packets)[0]
            keys = zip((seen["time"] // SECOND).tolist(), seen["host"].tolist(), strict=True)
            for key, size in zip(keys, seen["size"].tolist(), strict=True):
                packets, bits = seconds.get(key, (0, 0))
                seconds[key] = packets + 1, bits + 8 * size
    averages = {}
    for (second, host), amounts in sorted(seconds.items()):
        then, average = averages.get(host, (second, 0))
        average = average * np.exp((then - second) / 5) + np.array(amounts) * (1 - np.exp(-1 / 5))
        if (average > (20_000, 1e9)).any():
            return True
        averages[host] = second, average
    return False


def tuned_thresholds(training, validation, names, depths):
    """A tree of thresholds for each kind of traffic, at the depth that validates best.

    It gets all that the ELM does: the least evidence, a second round, and as many false alarms.
    """
    from sklearn.tree import DecisionTreeClassifier

    chosen = [NAMES.index(name) for name in names]

    def fitted(windows, labels, depth):
        trees = [
            DecisionTreeClassifier(max_depth=depth, min_samples_leaf=100, random_state=0).fit(
                window_matrix(windows[is_own])[chosen].T, labels[is_own]
            )
            for is_own in (windows["kind"] == kind for kind in range(len(r.KINDS)))
        ]

        def score(windows):
            scores, features = np.zeros(len(windows)), window_matrix(windows)[chosen].T
            for kind in np.unique(windows["kind"]):
                is_own, tree = windows["kind"] == kind, trees[kind]
                shares = tree.predict_proba(features[is_own], check_input=False)
                scores[is_own] = shares @ tree.classes_
            return scores * is_telling(windows)

        return score

    def above(score, threshold):
        return lambda windows: np.where((scores := score(windows)) > threshold, scores, 0)

    first = build.rows(training)
    second = build.rows(training, above(fitted(*first, max(depths)), 0.1))
    scores = [fitted(*rows, depth) for rows in (first, second) for depth in depths]
    judges = [above(score, build.threshold_for(score, validation)) for score in scores]
    return max(judges, key=lambda judge: np.mean(build.peaks(judge, validation)[1] > 0))


def incidents(file, judge):
    with open_input(file) as source:
        return list(find_incidents([source], PacketCounts(), judge))


def dns_variants():
    ordinary = mixing.frames(mixing.public(DATA, "dns-server"))
    variants = {
        "100 times as fast": mixing.faster(ordinary, 100),
        "incoming half": mixing.incoming(ordinary),
        "both": mixing.faster(mixing.incoming(ordinary), 100),
    }
    return {
        name: mixing.write(SCRATCH / f"dns {name}.pcap", each) for name, each in variants.items()
    }


def mixtures(name):
    """The attack amid the DNS server's traffic: whole, sampled and slowed."""
    ordinary = mixing.frames(mixing.public(DATA, "dns-server"))
    attack = mixing.moved(mixing.frames(mixing.public(DATA, name)), ordinary)
    both = sorted(ordinary + attack)
    variants = {
        "whole": both,
        "sampled": both[::10],
        "slowed": ordinary + mixing.paced(attack, 200),
    }
    files = {
        how: mixing.write(SCRATCH / f"{name}-{how}.pcap", each) for how, each in variants.items()
    }
    return files, attack, ordinary


def thresholds():
    """Scenes that nothing was fitted to, and the public captures."""
    training, validation = (
        list(build.examples(build.TRAINING)),
        list(build.examples(build.VALIDATION)),
    )
    judges = {
        "PSO-ELM": shipped(),
        "tuned thresholds on rates": tuned_thresholds(training, validation, RATES, (1, 2, 4)),
        "tuned thresholds on all features": tuned_thresholds(
            training, validation, NAMES, (4, 6, 9)
        ),
    }
    test = list(build.examples(build.TEST))
    for name, judge in judges.items():
        alarms, found = (np.mean(highest > 0) for highest in build.peaks(judge, test))
        report(f"{name}, generated: floods found, false alarms", f"{found:.1%}, {alarms:.1%}")
    raised = {True: [], False: []}
    for seed in build.TEST:
        scene = scenes.scene(seed, has_flood=build.has_flood(seed))
        (SCRATCH / "scene.pcap").write_bytes(traffic.capture(scene.packets))
        raised[bool(scene.flood)].append(fastnetmon(SCRATCH / "scene.pcap"))
    report("FastNetMon's, generated", f"{np.mean(raised[True]):.1%}, {np.mean(raised[False]):.1%}")

    sets = {
        "attacks": [mixing.public(DATA, name) for name in mixing.ATTACKS],
        "mixtures": [file for name in mixing.VOLUMETRIC for file in mixtures(name)[0].values()],
        "benign": [
            *(mixing.public(DATA, name) for name in BENIGN),
            *dns_variants().values(),
            *(
                part
                for each in ARCHIVES
                for file in find_files(captures(each))
                for part in file.parts
            ),
        ],
    }
    for title, files in sets.items():
        counts = {
            name: sum(bool(incidents(f, judge)) for f in files) for name, judge in judges.items()
        }
        counts["FastNetMon's"] = sum(map(fastnetmon, files))
        report(f"Of {len(files)} public {title}, with an incident", counts)


def public():
    for name, (target, vector) in mixing.ATTACKS.items():
        rows = flowsift.attacks(mixing.public(DATA, name))
        report(name, rows[["target", "vector", "packets", "sources"]].values.tolist())
        is_right = rows["target"].tolist() == [target] and rows["vector"][0].startswith(vector)
        report(f"{name}, one right incident", int(is_right), at_least=1)
        report(f"{name}, s from its start", (rows["detected"] - rows["start"]).round(4).tolist())
    quiet = {name: mixing.public(DATA, name) for name in BENIGN} | dns_variants()
    for name, source in (quiet | {each: captures(each) for each in ARCHIVES}).items():
        report(f"{name}, incidents", len(flowsift.attacks(source)), at_most=0)


def filters():
    for name in mixing.VOLUMETRIC:
        files, attack, ordinary = mixtures(name)
        server = socket.inet_ntoa(mixing.busiest(ordinary))
        parts = [
            mixing.write(SCRATCH / f"part-{n}.pcap", p) for n, p in enumerate((attack, ordinary))
        ]
        for how, file in files.items():
            rows = flowsift.attacks(file)
            report(f"{name}, {how}: found", int(rows["target"].tolist() == [server]), at_least=1)
            if len(rows):
                hit, harmed = (mixing.matched(part, rows["filter"][0]) for part in parts)
                report(f"  {rows['vector'][0]}: share matched", hit / len(attack), at_least=0.9)
                report("  share of the others", harmed / len(ordinary), at_most=0.01)
                report("  s from the capture's first packet", rows["detected"][0] - attack[0][0])
                report("  s from the incident's start", rows["detected"][0] - rows["start"][0])


def classify():
    model = SCRATCH / "cicids2017-model"
    if not model.exists():
        flowsift.train(corrected_flows(), model, settings={"cluster.workers": 1})
    for name in (*mixing.ATTACKS, *BENIGN):
        rows = flowsift.classify(model, mixing.public(DATA, name))
        is_attack = ~rows["label"].isin(["BENIGN", ""]) & ~rows["unknown"]
        if name in BENIGN:
            report(f"{name}: flows called attacks", is_attack.mean(), at_most=0.01)
        else:
            is_own = (rows[["Src IP", "Dst IP"]] == mixing.ATTACKS[name][0]).any(axis=1)
            if name == "benign-then-syn":
                is_own &= (rows[["Src IP", "Dst IP"]] == "172.16.0.5").any(axis=1)
            labels = dict(Counter(rows["label"][is_own & is_attack]))
            report(
                f"{name}: flows called attacks {labels}", is_attack[is_own].mean(), at_least=0.95
            )
    for archive in ARCHIVES:
        rows = flowsift.classify(model, captures(archive))
        is_attack = ~rows["label"].isin(["BENIGN", ""]) & ~rows["unknown"]
        report(f"{archive}: flows called attacks", is_attack.mean(), at_most=0.01)


def target_features():
    """What they do for the tables that have addresses and times. IDS2018's has neither."""
    for name in ("ddos2019-heads", "ddos2019-dns"):
        for use in ("never", "always"):
            settings = {"data.target_features": use, "cluster.workers": 1}
            results = [
                flowsift.train(
                    DATA / "flows" / name, SCRATCH / "targets", settings=settings, seed=seed
                )
                for seed in range(3)
            ]
            scores = np.mean([[each["accuracy"], each["macro_f1"]] for each in results], axis=0)
            report(f"{name}, {use}: accuracy and macro F1", scores.round(4).tolist())


def speed():
    capture, output = synthetic(10_000_000, one_flow=False), SCRATCH / "rows.parquet"
    seconds, megabytes = whole_command(FLOWSIFT, "attacks", capture, "-o", output, runs=3)
    peer, _ = whole_command(FLOWSIFT, "flows", capture, "-o", output)
    report("attacks on ten million sources, million packets a second", 10 / seconds, at_least=2)
    report("  MB", megabytes, at_most=1000)
    report("  times as fast as flows", peer / seconds, at_least=1)


if __name__ == "__main__":
    run_parts(public, filters, classify, target_features, thresholds, speed)
