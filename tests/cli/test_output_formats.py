"""`--out` follows its suffix in every command, and never loses part of an input."""

import json
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas
import pyarrow.parquet
import pytest
import transformers
from tiny import save_tiny_model
from tiny_seq2seq import save_seq2seq

import hfkit
from hfkit import InputError
from hfkit.data.formats.tables import ReadOptions, read_table
from hfkit.results import Result, Table

READERS = {
    ".csv": pandas.read_csv,
    ".tsv": lambda path: pandas.read_csv(path, sep="\t"),
    ".jsonl": lambda path: pandas.read_json(path, lines=True),
    ".parquet": pandas.read_parquet,
    ".xlsx": lambda path: pandas.read_excel(path, engine="openpyxl"),
}
SCORE_COMMAND = "score", "--hyp-text", "a b c d", "--ref-text", "a b", "--metric", "rouge1"
ROWS = "id,text\n007,The cat sits\n008,Good day\n"


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    auto_class = transformers.AutoModelForSequenceClassification
    return save_tiny_model("bert", tmp_path_factory.mktemp("classifier"), auto_class)


@pytest.mark.parametrize("suffix", READERS)
def test_score_writes_summary_as_table(hfkit_cli, suffix):
    assert hfkit_cli(*SCORE_COMMAND, "--out", f"scores{suffix}").exit_code == 0
    values = READERS[suffix](f"scores{suffix}").set_index("metric")["value"].to_dict()
    assert values == pytest.approx({"rouge1_precision": 0.5, "rouge1_recall": 1, "rouge1": 2 / 3})


@pytest.mark.parametrize(
    ("name", "marker"),
    [("a.md", "| ROUGE-1 |"), ("a.tex", r"\toprule"), ("a.HTML", "<html"), ("a", '"format": 1')],
)
def test_score_writes_document(hfkit_cli, name, marker):
    assert hfkit_cli(*SCORE_COMMAND, "--out", name).exit_code == 0
    assert marker in Path(name).read_text("utf-8")


def test_result_without_systems_saves_rows_of_its_tables():
    tables = [Table("A", ["word", "score"], [["a", 1]]), Table("B", ["word"], [["b"]])]
    Result("words", [], {}, tables=tables).save("a.csv")
    assert Path("a.csv").read_text("utf-8-sig") == "table,word,score\nA,a,1\nB,b,\n"


@pytest.mark.parametrize("command", ["perplexity", "predict", "translate", "embed"])
@pytest.mark.parametrize("name", ["a.xls", "a.csv.gz", "a.docx"])
def test_unsupported_suffix_is_rejected_before_model_download(hfkit_cli, hub, command, name):
    result = hfkit_cli(command, "text", "--model", "mock/model", "--out", name)
    assert (result.exit_code, hub.requests, Path(name).exists()) == (2, [], False)
    assert ".parquet" in result.stderr


def test_translate_writes_format_of_suffix(tmp_path):
    Path("in.csv").write_text(ROWS)
    model = save_seq2seq("marian", tmp_path / "marian")
    for name in ("out.fi", "out.parquet", "out.json"):
        hfkit.translate(Path("in.csv"), model, out=name, beams=1)
    expected = {"id": ["007", "008"], "translation": Path("out.fi").read_text("utf-8").splitlines()}
    for table in (pandas.read_parquet("out.parquet"), pandas.read_json("out.json", dtype=False)):
        assert table.drop(columns="text").to_dict("list") == expected


@pytest.mark.parametrize("command", [hfkit.predict, hfkit.embed])
def test_parquet_columns_keep_types_and_values(classifier, tmp_path, command):
    table = pyarrow.table(
        {
            "text": ["The cat sits", None],
            "hash": pyarrow.array([2**64 - 1, None], pyarrow.uint64()),
            "weight": pyarrow.array([0.1, None], pyarrow.float32()),
            "price": pyarrow.array([Decimal("1.10"), None], pyarrow.decimal128(9, 2)),
            "time": pyarrow.array([datetime(2024, 1, 2), None], pyarrow.timestamp("ms", "EET")),
            "tags": [["a"], []],
            "meta": [{"page": 1}, None],
            "blob": [b"\xff", b""],
            "group": pyarrow.array(["", "a"]).dictionary_encode(),
            "missing": pyarrow.array([None, None], pyarrow.int8()),
        }
    )
    pyarrow.parquet.write_table(table, "in.parquet")
    is_embed = command is hfkit.embed
    model = save_tiny_model("bert", tmp_path, transformers.AutoModel) if is_embed else classifier
    command(file="in.parquet", model=model, text="text", out="out.parquet")
    expected = pyarrow.parquet.read_table("in.parquet")
    actual = pyarrow.parquet.read_table("out.parquet", columns=table.column_names)
    assert (actual.schema, actual.to_pylist()) == (expected.schema, expected.to_pylist())


def test_json_values_keep_their_types(classifier):
    line = '{"text": "a", "id": "00100", "n": 12345678901234567890, "x": 1.0, "m": {"k": [true]}'
    Path("in.jsonl").write_text(line + "}\n")
    hfkit.predict(file="in.jsonl", model=classifier, out="out.jsonl")
    assert Path("out.jsonl").read_text().startswith(line)


def test_predict_replaces_input_with_all_its_rows(classifier):
    Path("a.csv").write_text(ROWS)
    hfkit.predict(file="a.csv", model=classifier, out="a.csv", overwrite=True)
    table = pandas.read_csv("a.csv", dtype=str)
    assert (list(table["id"]), table["label"].count()) == (["007", "008"], 2)


@pytest.mark.parametrize(
    ("command", "name", "options"),
    [
        (hfkit.predict, "a.csv", {"limit": 1}),
        (hfkit.predict, "a.xlsx", {}),
        (hfkit.embed, "a.parquet", {"limit": 1}),
        (hfkit.translate, "a.txt", {}),
    ],
)
def test_output_that_would_lose_input_is_rejected(command, name, options):
    Path(name).write_text(ROWS)
    Path(f"link-{name}").symlink_to(name)
    with pytest.raises(InputError, match="is the input file"):
        command(file=name, model="./missing-model", out=f"link-{name}", overwrite=True, **options)


def test_translate_does_not_replace_references():
    Path("ref.txt").write_text("a\n")
    with pytest.raises(InputError, match="both an input and an output"):
        hfkit.translate(
            ["a"], "./missing-model", ref=Path("ref.txt"), out="ref.txt", overwrite=True
        )


@pytest.mark.parametrize(
    "content", [f"Survey export\n\n{ROWS}", "text,n\na b,1\nc d,2\ne f,4\nTotal,7\n"]
)
def test_predict_does_not_replace_input_with_skipped_rows(classifier, content):
    Path("a.csv").write_text(content)
    with pytest.raises(InputError, match="which is not a row of data"):
        hfkit.predict(file="a.csv", model=classifier, out="a.csv", overwrite=True)
    assert Path("a.csv").read_text() == content


@pytest.mark.parametrize("suffix", READERS)
def test_predict_keeps_displayed_values_of_workbook(classifier, suffix):
    workbook = openpyxl.Workbook()
    workbook.active.append(["text", "postcode", "duration", "lookup"])
    workbook.active.append(["The cat sits", 100, timedelta(hours=36), "#N/A"])
    workbook.active["B2"].number_format = "00000"
    workbook.save("in.xlsx")
    hfkit.predict(file="in.xlsx", model=classifier, out=f"out{suffix}")
    duration = timedelta(hours=36) if suffix in (".xlsx", ".parquet") else "36:00"
    [row] = read_table(Path(f"out{suffix}"), ReadOptions()).rows
    assert row[:4] == ["The cat sits", "00100", duration, "#N/A"]


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
def test_escaped_formulas_read_back_with_same_predictions(classifier, suffix):
    texts = ["-5 astetta ja tuulee", "@shop thanks", "- Hyvä (nopea)", "'=1+1", "+1 great"]
    hfkit.predict(texts, classifier, out=f"a{suffix}")
    rows = list(hfkit.predict(file=f"a{suffix}", model=classifier))
    assert [row["text"] for row in rows] == texts
    assert all(float(row["p_LABEL_0"]) == row["predicted_p_LABEL_0"] for row in rows)


def test_perplexity_rejects_text_past_length_limit():
    with pytest.raises(InputError, match=r"Text 2 .* exceeds the limit of 10,000,000"):
        hfkit.perplexity(["a", "b" * 10_000_001], "./missing-model")


@pytest.mark.parametrize("option", ["--out", "--segments", "--html"])
def test_result_does_not_replace_input(hfkit_cli, option):
    Path("a.csv").write_text(content := "hypothesis,reference\na,b\n")
    result = hfkit_cli("score", "--file", "a.csv", option, "./a.csv", "--overwrite")
    assert (result.exit_code, Path("a.csv").read_text()) == (2, content)
    assert "both an input and an output" in result.stderr


def test_json_has_null_for_non_finite_numbers_but_not_in_texts():
    rows = [['NaN \\" -Infinity \\', float("nan"), float("inf"), -float("inf")]]
    document = Result("words", [], {}, tables=[Table("A", [], rows)]).to_dict()
    assert document["tables"][0]["rows"] == [[rows[0][0], None, None, None]]


def test_predict_does_not_replace_annotated_input():
    question = {"id": "1", "question": "Who?", "answers": [{"text": "Anna", "answer_start": 0}]}
    article = {"title": "A", "paragraphs": [{"context": "Anna sleeps", "qas": [question]}]}
    Path("a.jsonl").write_text(json.dumps({"data": [article]}))
    with pytest.raises(InputError, match="its annotations"):
        hfkit.predict(file="a.jsonl", model="./missing-model", out="a.jsonl", overwrite=True)
