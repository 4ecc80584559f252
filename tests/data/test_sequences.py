"""Tables of packet sequences, as people save them."""

import numpy as np
import pandas as pd
import pytest

import flowsift
from flowsift.errors import InputError
from sequences import sequences

TABLE = sequences(0, captures=2)


def read(table, file):
    table.to_parquet(file) if file.suffix == ".parquet" else table.to_csv(file, index=False)
    rows = flowsift.read(file)
    return np.stack(rows["sizes"]), np.stack(rows["gaps"]), rows["first_seen"].to_numpy()


def each(column, change):
    return [[change(value) for value in values] for values in TABLE[column]]


UNSIGNED = TABLE.assign(sizes=each("sizes", abs))
SPELLINGS = {
    "as it is": TABLE,
    "capitals": TABLE.rename(columns=str.upper),
    "signs apart": UNSIGNED.assign(directions=each("sizes", lambda size: 1 if size > 0 else -1)),
    "0 and 1": UNSIGNED.assign(directions=each("sizes", lambda size: int(size < 0))),
    "milliseconds": TABLE.drop(columns="gaps").assign(gaps_ms=each("gaps", lambda gap: gap * 1e3)),
    "dates": TABLE.assign(start=pd.to_datetime(TABLE["start"], unit="s")),
    "empty packets": TABLE.assign(
        sizes=[[0, *own] for own in TABLE["sizes"]], gaps=[[0, *own] for own in TABLE["gaps"]]
    ),
}


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_sessions(tmp_path, spelling, suffix):
    sizes, gaps, starts = read(SPELLINGS[spelling], tmp_path / f"t{suffix}")
    order = np.argsort(starts)
    assert starts[order].tolist() == TABLE["start"].tolist()
    assert sizes[order, :4].tolist() == TABLE["sizes"].tolist() and not sizes[:, 4:].any()
    np.testing.assert_allclose(gaps[order, :4], TABLE["gaps"].tolist(), rtol=1e-6)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.assign(gaps=[own[1:] for own in TABLE["gaps"]]), "row 1 has not one of gaps"),
        (TABLE.assign(sizes=each("sizes", lambda size: size + 0.5)), "sizes must be whole"),
        (TABLE.assign(gaps=each("gaps", lambda _: "soon")), "gaps must hold lists of numbers"),
        (TABLE.assign(src_ip="phone"), "'phone' in src_ip is not an address"),
    ],
)
def test_a_bad_table_is_refused_by_name(tmp_path, table, message):
    with pytest.raises(InputError, match=rf"t\.parquet: {message}"):
        read(table, tmp_path / "t.parquet")


def test_a_prepared_data_set_keeps_the_sequences_and_their_captures(tmp_path):
    TABLE.to_parquet(tmp_path / "t.parquet")
    flowsift.prepare(tmp_path / "t.parquet", tmp_path / "set")
    direct, stored = (flowsift.read(tmp_path / name) for name in ("t.parquet", "set"))
    columns = ["label", "capture", "first_seen", "sizes", "gaps"]
    assert direct[columns].to_json() == stored[columns].to_json()
