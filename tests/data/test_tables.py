import gzip
import io
import lzma
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import flowsift
from flowsift.config import Config, DataConfig
from flowsift.data.flows.dialects import DIALECTS
from flowsift.data.flows.features import choose_columns, feature_matrix
from flowsift.data.readers import delimited
from flowsift.data.readers.tables import read_table
from flowsift.data.schemas import FlowSchema
from flowsift.errors import InputError, LimitError
from flowsift.io.inputs import Input
from flowsift.workflows.training_data import read_training_data
from helpers import DATA, SAMPLE, needs_data

FRAME = pd.read_csv(SAMPLE / "flows.csv.xz").iloc[::16].reset_index(drop=True)
CLEAN = FRAME.to_csv(index=False)
HEADER, *LINES = CLEAN.splitlines()


def read(content, **settings):
    parts = list(
        read_table(
            Input.of_bytes("t.csv", content.encode() if isinstance(content, str) else content),
            DataConfig(**settings),
        )
    )
    parts[0].table = pa.concat_tables(part.table for part in parts)
    return parts[0]


def loaded(content, tmp_path):
    (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    data = read_training_data(tmp_path / "t.csv", Config()).rows
    return data.schema.dialect.name, data.classes, data.schema.columns, data.fingerprint()


def in_dialect(name, frame=FRAME):
    dialect = DIALECTS[name]
    return pd.DataFrame(
        {
            spelling: frame[dialect.meaning(heading)]
            for heading, spelling in dialect.spellings.items()
        }
        | {"Label": frame["Label"]}
    )


SAVED_AS = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "semicolons": FRAME.to_csv(index=False, sep=";"),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "title row": "Flows, Friday afternoon\n\n" + CLEAN,
    "padded title row": "Export" + "," * 93 + "\n" + CLEAN,
    "empty rows": "\n".join([HEADER, "", *LINES[:5], "," * 93, "  ", *LINES[5:], "", ""]),
    "header repeated": "\n".join([HEADER, *LINES[:5], "\ufeff" + HEADER, *LINES[5:]]),
    "spaces after commas": CLEAN.replace(",", ", "),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "reordered": FRAME[sorted(FRAME)].to_csv(index=False),
    "snake_case": (
        FRAME.rename(columns=lambda name: re.sub(r"\W+", "_", name.lower())).to_csv(index=False)
    ),
    "doubled column": pd.concat([FRAME, FRAME["Fwd Header Length"]], axis=1).to_csv(index=False),
    "index column": FRAME.to_csv(),
    "labels in other case": (
        FRAME.assign(
            Label=[
                f" {label.title()} " if not row % 5 else label
                for row, label in enumerate(FRAME["Label"])
            ]
        ).to_csv(index=False)
    ),
    "gzip": gzip.compress(CLEAN.encode()),
    "parquet": FRAME.to_parquet(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_same_rows(form, tmp_path):
    assert loaded(SAVED_AS[form], tmp_path) == loaded(CLEAN, tmp_path)


def test_blocks_may_end_anywhere(monkeypatch):
    whole = read(CLEAN).table
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 3001)
    assert read(CLEAN).table.equals(whole)
    with pytest.raises(LimitError, match="a line is longer"):
        read(CLEAN + "9" * 7000)


def test_the_published_faults_each_keep_their_row():
    odd = FRAME[:4].astype(object)
    odd["Flow Bytes/s"] = ["Infinity", "NaN", "", "oops"]
    odd["Flow Duration"] = -1
    odd["Label"] = "Web Attack \u2013 XSS"
    table = read(
        odd.to_csv(index=False).encode("cp1252") + LINES[0][:200].encode()
    ).table.to_pandas()
    assert table["dropped"].tolist() == [
        "",
        "",
        "",
        "text where a number belongs",
        "line cut short",
    ]
    np.testing.assert_array_equal(table["Flow Bytes/s"][:3], [np.inf, np.nan, np.nan])
    assert (table["Flow Duration"][0], table["label"][0]) == (-1, "Web Attack \ufffd XSS")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        ("\n".join(LINES), "header row"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ('size,rate,label\n"1,234",2,a\n', "decimals or thousands"),
        ("size;rate;label\n1.234,5;2;a\n", "decimals or thousands"),
        ("size,size,label\n1,2,a\n", "two columns"),
        (b"PAR1 and no more", "damaged Parquet"),
    ],
    ids=range(8),
)
def test_what_is_unclear_is_refused_with_its_cause(content, cause):
    with pytest.raises(InputError, match=f"t.csv: .*{cause}"):
        read(content)


@pytest.mark.parametrize("name", [name for name in DIALECTS if name != "other"])
def test_every_dialect_is_recognised_and_its_flags_put_right(name):
    frame = FRAME.assign(
        **{
            f"{flag} Flag Count": np.arange(len(FRAME)) >> bit & 1
            for bit, flag in enumerate(["PSH", "SYN", "RST", "ACK", "FIN"])
        }
    )
    frame["Fwd PSH Flags"] = frame["PSH Flag Count"]
    rows = read(in_dialect(name, frame).to_csv(index=False))
    assert rows.dialect.name == name
    for column in rows.dialect.spellings:
        np.testing.assert_allclose(rows.table[column], frame[column], rtol=1e-6)


def test_a_model_takes_any_dialect_of_its_meter_and_names_other_differences():
    tables = {
        name: read(in_dialect(name).to_csv(index=False))
        for name in ("cicids2017", "ids2018", "corrected", "cicids2017-corrected")
    }

    def check(trained_on, given, **settings):
        rows = tables[trained_on]
        schema = FlowSchema(rows.dialect, choose_columns(rows.table, rows.dialect, DataConfig())[0])
        schema.check(given, DataConfig(**settings), "the model")

    check("cicids2017", tables["ids2018"])
    check("corrected", tables["cicids2017-corrected"])
    check("cicids2017", tables["corrected"], allow_other_meter=True)
    with pytest.raises(
        InputError,
        match=(
            r"from the corrected CICFlowMeter, but the model is from the"
            r" original.*allow_other_meter"
        ),
    ):
        check("cicids2017", tables["corrected"])
    with pytest.raises(InputError, match=r"missing columns.*'Flow Byts/s'"):
        check(
            "cicids2017",
            read(in_dialect("ids2018").drop(columns="Flow Byts/s").to_csv(index=False)),
        )


def test_identifiers_and_columns_made_from_the_label_are_left_out():
    rows = read(
        "id,srcPort,Start Time,duration,bytesOut,service,attack_cat,label_encoded,Class\n"
        + "1,80,17,2.5,3,http,dos,1,bad\n" * 3
    )
    assert (rows.dialect.name, rows.table["label"][0].as_py()) == ("other", "bad")
    assert choose_columns(rows.table, rows.dialect, DataConfig())[0] == ["bytes_out", "duration"]
    assert (
        "Src Port" in choose_columns(rows.table, rows.dialect, DataConfig(include=["srcPort"]))[0]
    )


@needs_data
def test_every_published_table_is_read_whole(tmp_path):
    dialects = {
        "cicids2017-improved": "cicids2017-corrected",
        "ddos": "ddos2019",
        "ids2018": "ids2018",
        "cicids": "cicids2017",
        "reference": "corrected",
    }
    files = sorted((DATA / "flows").rglob("*.csv.xz"))
    assert len(files) > 60
    for file in files:
        content = lzma.decompress(file.read_bytes())
        folder = file.relative_to(DATA / "flows").parts[0]
        rows, lines = read(content), sum(bool(line.strip()) for line in io.BytesIO(content)) - 1
        assert (len(rows.table), rows.dialect.name) == (
            lines,
            next(name for start, name in dialects.items() if folder.startswith(start)),
        ), file
        if folder != "reference":
            result = flowsift.prepare(file, tmp_path / "set")
            assert result["rows"] + sum(result["dropped"].values()) == lines, file


SMALL = "size,rate,label\n" + "".join(f"{n % 7},{n % 5},{'ab'[n % 2]}\n" for n in range(30))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("size,rate,label\n1,2,正常\n3,4,攻击\n".encode("gbk"), "label .* is not UTF-8"),
        ("size,rate,label\n1,2,Déni\n3,4,Dîni\n".encode("cp1252"), "label .* is not UTF-8"),
        ("size,rate,攻击,label\n1,2,3,a\n".encode("gbk"), "header is not UTF-8"),
        (("1,2,a\n" * 20 + SMALL).encode(), "the header is on line 21, but line 1 above"),
        ((SMALL + "rate,size,label\n1,2,a\n").encode(), "line 32 is a second header"),
        ((SMALL + "Bytes,Packets,Label\n1,2,a\n").encode(), "line 32 is a second header"),
    ],
    ids=range(6),
)
def test_a_table_that_would_be_misread_is_refused(content, cause, tmp_path):
    with pytest.raises(InputError, match=f"t.csv: .*{cause}"):
        loaded(content, tmp_path)


def test_a_second_header_s_line_is_counted_across_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 50)
    with pytest.raises(InputError, match="line 33 is a second header"):
        read("Title\n" + SMALL + "rate,size,label\n1,2,a\n")


@pytest.mark.parametrize("dash", [b"\x96", "\ufffd".encode()])
def test_the_dash_in_the_published_web_attack_labels(dash, tmp_path):
    content = SMALL.encode().replace(b",b\n", b",Web Attack " + dash + b" XSS\n")
    assert loaded(content, tmp_path)[1] == ["a", "Web Attack - XSS"]


def test_compressed_parquet_is_read_up_to_a_limit():
    assert read(gzip.compress(FRAME.to_parquet())).table.equals(read(FRAME.to_parquet()).table)
    bomb = gzip.compress(b"PAR1") + gzip.compress(bytes(1 << 24), 1) * 200
    with pytest.raises(LimitError, match=r"t\.csv: .* limited to 64 MiB"):
        read(bomb)


@pytest.mark.parametrize(
    ("header", "row", "total"),
    [
        ("Flow ID,size,rate,label", "x,1,2,a", "Total,9,18,"),
        ("Flow ID,size,rate,label", "x,1,2,a", "Average:,1,2,"),
        ("Flow ID,size,rate,label", "x,1,2,a", ",9,18,GRAND TOTAL"),
        (",size,rate,label", "0,1,2,a", "Total,9,18,aaaaaaaaa"),
    ],
)
def test_a_total_is_not_a_flow(header, row, total):
    dropped = read("\n".join([header, *[row] * 9, total])).table["dropped"].to_pylist()
    assert dropped == [""] * 9 + ["a total, not a flow"]


def test_a_line_of_units_is_not_a_flow():
    rows = read("id,size,rate,label\n-,-,-,\n1,2,3,a\n2,,,a\n")
    assert rows.table["dropped"].to_pylist() == ["no numbers and no label", "", ""]


def test_a_word_that_many_rows_hold_is_no_total():
    rows = read("scope,size,rate,label\n" + "total,1,2,good\n" * 9 + "total,1,2,average\n")
    assert set(rows.table["dropped"].to_pylist()) == {""}


def test_times_and_ids_are_known_by_their_values(tmp_path):
    dice, rows = np.random.default_rng(0), 500
    moments = 1.6e9 + dice.uniform(0, 3e6, rows)
    identifying = {
        "when": moments,
        "t_ms": (moments * 1e3).astype(int),
        "t_ns": np.where(dice.random(rows) < 0.1, 0, moments * 1e9),
        "day": 20200601 + dice.integers(0, 28, rows),
        "sheet": moments / 86400 + 25569,
        "offset": np.sort(dice.uniform(0, 60, rows)),
        "n": np.arange(rows),
        "key": dice.permutation(3 * rows)[:rows] + 7000,
        "serial": np.arange(rows) + 3 * 10**8,
    }
    features = {
        "volume": dice.integers(10**9, 2 * 10**9, rows),
        "sequence": dice.integers(0, 2**32, rows),
        "speed": np.full(rows, 10**9),
        "window": dice.choice([42340, 43690], rows),
        "mtu": dice.integers(0, 1500, rows),
        "wait": dice.integers(0, 10**6, rows),
        "sent_bytes": np.arange(rows) + 1.5e9,
        "Idle Max": moments * 1e6,
    }
    lists = {"hops": [[1, 2]] * rows}
    table = pd.DataFrame(identifying | features | lists | {"label": ["a", "b"] * (rows // 2)})
    table.to_parquet(tmp_path / "t.parquet")
    flowsift.prepare(tmp_path / "t.parquet", tmp_path / "set")
    for source in ("t.parquet", "set"):
        data = read_training_data(tmp_path / source, Config()).rows
        assert (set(data.schema.columns), set(data.left_out)) == (
            set(features),
            {*identifying, "hops"},
        )
    assert "when" in flowsift.read(tmp_path / "set", settings=["data.include=[when]"])
    table[["when", "hops", "label"]].to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match=r"no numeric columns.*hops: holds lists.*when: .* times"):
        flowsift.read(tmp_path / "t.parquet")


def test_a_model_that_reads_a_time_column_still_gets_its_values():
    rows = read("start,size,label\n1600000000.5,2,a\n")
    assert feature_matrix(rows.table, ["start"]).tolist() == [[1600000000]]
