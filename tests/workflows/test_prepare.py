import pytest

import flowsift


def test_a_refused_source_leaves_the_user_s_own_files_in_the_output(tmp_path):
    (tmp_path / "unlabelled.csv").write_text("size,rate,label\n1,2,\n3,4,\n")
    (own := tmp_path / "out/shards/notes.txt").parent.mkdir(parents=True)
    own.write_text("mine")
    for output in ("out", "new"):
        with pytest.raises(flowsift.InputError, match="no usable rows"):
            flowsift.prepare(tmp_path / "unlabelled.csv", tmp_path / output)
    assert list(own.parent.iterdir()) == [own] and not (tmp_path / "new/shards").exists()
