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


def _ipfixprobe():
    def barred(values):
        return f"[{'|'.join(map(str, values))}]"

    starts, waits = pd.to_datetime(TABLE["start"], unit="s"), map(np.cumsum, TABLE["gaps"])
    times = [start + pd.to_timedelta(own, "s") for start, own in zip(starts, waits, strict=True)]
    return {
        "time TIME_FIRST": starts.dt.strftime("%FT%T.%f"),
        "int8* PPI_PKT_DIRECTIONS": list(map(barred, each("sizes", np.sign))),
        "uint16* PPI_PKT_LENGTHS": list(map(barred, UNSIGNED["sizes"])),
        "time* PPI_PKT_TIMES": [barred(own.round("us").strftime("%FT%T.%f")) for own in times],
        "label": TABLE["label"],
    }


MILLIS = each("gaps", lambda gap: gap * 1e3)
SIGNS = each("sizes", lambda size: 1 if size > 0 else -1)
EXPORTED = {
    "ipfixprobe": _ipfixprobe(),
    "DataZoo": {
        "TIME_FIRST": TABLE["start"],
        "PPI": [
            str([*lists, [0] * 4]) for lists in zip(MILLIS, SIGNS, UNSIGNED["sizes"], strict=True)
        ],
        "APP": TABLE["label"],
        "CATEGORY": "one",
    },
    "NFStream": {
        "bidirectional_first_seen_ms": TABLE["start"] * 1000,
        "protocol": 6,
        "splt_direction": [[0, *own, -1] for own in each("sizes", lambda size: int(size < 0))],
        "splt_ps": [[0, *own, -1] for own in UNSIGNED["sizes"]],
        "splt_piat_ms": [[0, *own, -1] for own in MILLIS],
        "label": TABLE["label"],
    },
}


@pytest.mark.parametrize("suffix", [".parquet", ".csv"])
@pytest.mark.parametrize("exporter", EXPORTED)
def test_each_exporter_gives_the_same_sessions(tmp_path, exporter, suffix):
    ours, theirs = (
        read(TABLE, tmp_path / "t.csv"),
        read(pd.DataFrame(EXPORTED[exporter]), tmp_path / f"x{suffix}"),
    )
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-6)


def test_nfstream_s_sizes_with_headers_are_refused(tmp_path):
    framed = [[74, *(size + 66 for size in own), -1] for own in UNSIGNED["sizes"]]
    with pytest.raises(InputError, match="accounting_mode=3"):
        read(pd.DataFrame(EXPORTED["NFStream"] | {"splt_ps": framed}), tmp_path / "t.csv")
