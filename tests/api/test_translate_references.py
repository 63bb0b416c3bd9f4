"""`translate --ref`: scoring against references in files or columns."""

import json
from pathlib import Path

import pandas
import pytest
import sacrebleu
from tiny_seq2seq import save_seq2seq

import hfkit

T5 = "google-t5/t5-small"
COMMAND = "translate", "--model", T5, "--target-lang", "de", "--file", "table.csv"
SOURCES = ["The house is small.", "Thank you!"]
LONG_SOURCE = "Two young men are playing football in a park."
REFERENCES = {"ref.1": ["Das Haus ist winzig.", "Danke!"], "gold": ["Ein kleines Haus.", "Dank"]}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Contains a directory with the name of the column "gold", which --ref must ignore."""
    monkeypatch.chdir(tmp_path)
    Path("gold").mkdir()


@pytest.mark.parametrize(
    ("names", "is_file"), [(["ref.1"], False), (["ref.1"], True), (["ref.1", "gold"], True)]
)
def test_ref_resolves_each_name_to_file_or_column(hfkit_cli, names, is_file):
    table = pandas.DataFrame({"text": SOURCES, **REFERENCES})
    if is_file:
        Path("ref.1").write_text("\n".join(table.pop("ref.1")))
    table.to_csv("table.csv", index=False)
    result = hfkit_cli(*COMMAND, "--json", *(f"--ref={name}" for name in names))
    [system] = json.loads(result.out)["systems"]
    outputs = [item["text"] for item in system["items"]]
    expected = sacrebleu.corpus_chrf(outputs, [REFERENCES[name] for name in names]).score
    assert system["metrics"]["chrf"]["value"] == pytest.approx(expected)


def test_ref_keyword_accepts_filename():
    Path("ref.1").write_text("\n".join(REFERENCES["ref.1"]))
    expected = hfkit.translate(SOURCES, T5, target_lang="de", ref=REFERENCES["ref.1"])
    assert hfkit.translate(SOURCES, T5, target_lang="de", ref="ref.1").items == expected.items


def test_ref_rejects_unknown_name():
    with pytest.raises(hfkit.InputError, match=r"'ref\.2' is neither a file nor a column"):
        hfkit.translate(SOURCES, T5, ref="ref.2")


def test_ref_scores_the_translations_that_are_written(hfkit_cli):
    sources = [SOURCES[0], LONG_SOURCE, SOURCES[1]]
    references = ["Das Haus ist klein.", "Zwei Männer spielen Fußball im Park.", "Danke!"]
    pandas.DataFrame({"text": sources, "gold": references}).to_csv("table.csv", index=False)

    result = hfkit_cli(*COMMAND, "--ref", "gold", "--out", "output.xlsx", "--json")

    [system] = json.loads(result.out)["systems"]
    table = pandas.read_excel("output.xlsx", engine="calamine")
    translations = list(table["translation"])
    assert list(table["gold"]) == references
    expected = sacrebleu.corpus_bleu(translations, [references]).score
    assert system["metrics"]["bleu"]["value"] == pytest.approx(expected)
    assert "beams:4" in system["signature"]
    assert hfkit_cli(*COMMAND, "--ref", "gold").out.splitlines() == translations


def test_translate_rejects_existing_output_file(hfkit_cli):
    pandas.DataFrame({"text": SOURCES, **REFERENCES}).to_csv("table.csv", index=False)
    Path("output.xlsx").write_text("old")
    result = hfkit_cli(*COMMAND, "--ref", "gold", "--out", "output.xlsx")
    assert result.exit_code == 2
    assert "--overwrite" in result.stderr


def test_ref_column_is_not_selected_as_source(tmp_path):
    table = {"suomi": ["Kissa istuu", "Hyvää päivää"], "text": ["The cat sits", "Good day"]}
    result = hfkit.translate(table, save_seq2seq("marian", tmp_path / "marian"), ref="text")
    assert [item["source"] for item in result.items] == table["suomi"]


def test_row_without_reference_is_translated_but_not_scored(hfkit_cli):
    content = f"text,gold\n{LONG_SOURCE},\n,\n{SOURCES[0]},Das Haus ist klein.\n"
    Path("table.csv").write_text(content, "utf-8")
    assert hfkit_cli(*COMMAND, "--ref", "gold").out == hfkit_cli(*COMMAND).out
    [system] = json.loads(hfkit_cli(*COMMAND, "--ref", "gold", "--json").out)["systems"]
    assert system["metrics"]["bleu"]["value"] == pytest.approx(100)
    assert [item["id"] for item in system["items"]] == [2]
