import pytest

import flowsift
import wire
from flowsift.config import Config
from flowsift.workflows.training_data import read_training_data


def test_a_refused_source_leaves_the_user_s_own_files_in_the_output(tmp_path):
    (tmp_path / "unlabelled.csv").write_text("size,rate,label\n1,2,\n3,4,\n")
    (own := tmp_path / "out/shards/notes.txt").parent.mkdir(parents=True)
    own.write_text("mine")
    for output in ("out", "new"):
        with pytest.raises(flowsift.InputError, match="no usable rows"):
            flowsift.prepare(tmp_path / "unlabelled.csv", tmp_path / output)
    assert list(own.parent.iterdir()) == [own] and not (tmp_path / "new/shards").exists()


def row_ids(sources):
    return read_training_data(sources, Config()).rows.table["row_id"].to_pylist()


@pytest.mark.parametrize("name", ["flows.csv", "day.pcap"])
def test_files_of_one_name_get_their_own_row_ids_wherever_they_lie(tmp_path, name):
    for size, folder in enumerate(["a/jan/x", "a/feb/x", "b/jan/x", "b/jan/y"], 1):
        (file := tmp_path / "in" / folder / name).parent.mkdir(parents=True)
        file.write_bytes(
            wire.pcap(wire.conversation(b"x" * size))
            if name == "day.pcap"
            else f"size,rate,label\n{size},1,{folder[0]}\n".encode()
        )
    ids = row_ids(tmp_path / "in")
    moved = (tmp_path / "in").rename(tmp_path / "moved")
    flowsift.prepare(moved, tmp_path / "set")
    assert len(set(ids)) == 4 and row_ids(moved) == row_ids(tmp_path / "set") == ids


def test_data_sets_that_were_prepared_apart_share_no_row_ids(tmp_path):
    for size, month in enumerate(["jan", "feb"]):
        (tmp_path / "t.csv").write_text(f"size,rate,label\n{size},1,{month}\n")
        flowsift.prepare(tmp_path / "t.csv", tmp_path / month / "set")
    assert len(set(row_ids([tmp_path / "jan/set", tmp_path / "feb/set"]))) == 2
