import gzip

import numpy as np
import pandas as pd

from flowsift.config import Config
from flowsift.evaluation.audit import audit
from flowsift.workflows.training_data import read_training_data
from helpers import DATA, needs_data


def audited(source):
    loaded = read_training_data(source, Config())
    return audit(loaded.rows, loaded.config, loaded.counts.dropped["repeat of another row"])


def test_repeats_conflicts_and_a_column_that_gives_the_label(tmp_path):
    labels, noise = np.arange(600) % 3, np.random.default_rng(0).random((2, 600))
    frame = pd.DataFrame(
        {"honest": noise[0] + labels / 4, "ttl": 64 + labels, "noise": noise[1], "label": labels}
    )
    pd.concat([frame, frame[:7], frame[:2].assign(label=2)]).to_csv(tmp_path / "t.csv", index=False)
    found = audited(tmp_path / "t.csv")
    assert (found.repeats, found.conflicts, [leak.where for leak in found.leaks]) == (
        7,
        4,
        ["column ttl"],
    )


def test_a_score_that_rests_on_the_time_of_recording_is_found(tmp_path):
    hours = np.arange(2000) // 20
    frame = pd.DataFrame(
        {
            "Timestamp": hours * 3600,
            "load": hours + np.random.default_rng(0).random(2000) / 2,
            "other": 0,
            "label": hours % 2,
        }
    )
    frame.to_csv(tmp_path / "t.csv", index=False)
    found = audited(tmp_path / "t.csv")
    assert found.splits["random"] > 0.9 > 0.6 > found.splits["time"] and any(
        "split by time" in line for line in found.findings
    )


@needs_data
def test_the_leaks_in_the_iscx_all_layers_rows(tmp_path):
    for offset, name in ((0, "Novpn"), (6, "Vpn")):
        folder = DATA / f"captures/iscx-vpn2016-idx784/6class/{name}SessionAllLayers"
        labels = gzip.decompress((folder / "t10k-labels-idx1-ubyte.gz").read_bytes())
        (tmp_path / f"{name}-labels-idx1-ubyte").write_bytes(
            labels[:8] + bytes(label + offset for label in labels[8:])
        )
        (tmp_path / f"{name}-images-idx3-ubyte.gz").write_bytes(
            (folder / "t10k-images-idx3-ubyte.gz").read_bytes()
        )
    found = audited(tmp_path)
    places = {leak.where for leak in found.leaks}
    assert "byte 23 (the capture's link type)" in places
    assert any("time" in place for place in places) and any(
        "addresses" in place for place in places
    )
    assert any("starts of pcap files" in line for line in found.findings)
