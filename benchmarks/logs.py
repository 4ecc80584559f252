"""Flow logs: the ELM beside tuned XGBoost on the same columns and split, and reading beside zat."""

import lzma

from xgboost import XGBClassifier

from common import DATA, SCRATCH, fastest, peer_python, report, run_parts, whole_command
from flowsift.config import DataConfig, load_config
from flowsift.data.readers.tables import read_table
from flowsift.evaluation.scoring import score_model
from flowsift.io.inputs import open_input
from flowsift.models.kinds import fit_model
from flowsift.workflows.training_data import read_training_data

LABELLED = {
    "iot23-conn.log.labeled.xz": {},
    "ctu-008-conn.log.labeled.xz": {},
    "ctu-010-conn.log.labeled.xz": {},
    "argus.binetflow.xz": {},
    "nf-botiot-v2.csv.gz": {"data.label_column": "Attack"},
}
ZAT = """
import sys, time
from zat.log_to_dataframe import LogToDataFrame
start = time.perf_counter()
LogToDataFrame().create_dataframe(sys.argv[1])
open(sys.argv[2], "w").write(str(time.perf_counter() - start))
"""


def scores():
    for name, settings in LABELLED.items():
        loaded = read_training_data(DATA / "logs" / name, load_config(None, settings))
        split, config = loaded.split(), loaded.config
        model = fit_model(split, config)
        test = split.test.numbered_after(model.classes)
        ours = 100 * score_model(model, test, 0).summary()["accuracy"]
        rows, later = (
            split.train.schema.peer_features(each.table, config.mask)
            for each in (split.train, test)
        )
        held, labels = split.is_validation, split.train.labels
        depth = max(
            (4, 8),
            key=lambda depth: (
                XGBClassifier(max_depth=depth)
                .fit(rows[~held], labels[~held])
                .score(rows[held], labels[held])
            ),
        )
        theirs = 100 * XGBClassifier(max_depth=depth).fit(rows, labels).score(later, test.labels)
        title = f"{name}, {len(test)} test rows: {ours:.2f} against {theirs:.2f}; points behind"
        report(title, theirs - ours, at_most=0.5)


def reading():
    """Without the time that either takes to import."""
    log = lzma.decompress((DATA / "logs/ctu-008-conn.log.labeled.xz").read_bytes())
    lines = log.decode().splitlines(keepends=True)
    header, rows = ([each for each in lines if (each[0] == "#") == side] for side in (True, False))
    (file := SCRATCH / "conn.log").write_text("".join(header[:8] + rows * 180))

    def read():
        with open_input(file) as source:
            return list(read_table(source, DataConfig()))

    ours = fastest(read, 3)
    whole_command(peer_python(), "-c", ZAT, file, SCRATCH / "zat.txt")
    theirs = float((SCRATCH / "zat.txt").read_text())
    report(f"a million rows, {ours:.2f} s; times as fast as zat", theirs / ours, at_least=5)


if __name__ == "__main__":
    run_parts(scores, reading)
