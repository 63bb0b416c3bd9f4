"""`hfkit.predict` with sequence classifiers, with transformers as the reference."""

import json

import numpy as np
import openpyxl
import pandas
import pytest
import torch
import transformers
from tiny import TEXTS, load_reference_model, save_tiny_model

import hfkit
from hfkit import InputError
from hfkit.inference.sequence_classifier import encode_for_training

AUTO_CLASS = transformers.AutoModelForSequenceClassification
ID2LABEL = {0: "good", 1: "bad"}


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    directory = tmp_path_factory.mktemp("classifier")
    return save_tiny_model(
        "bert", directory, AUTO_CLASS, id2label=ID2LABEL, max_position_embeddings=64
    )


@torch.no_grad()
def compute_first_class_probability(model, **inputs):
    return model(**inputs).logits.softmax(1)[0, 0].item()


def read_output(path):
    """Return the header and the rows of a file that `predict` wrote."""
    if path.suffix == ".xlsx":
        header, *rows = openpyxl.load_workbook(path).active.values
        return list(header), rows
    if path.suffix == ".jsonl":
        records = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
        return list(records[0]), [list(record.values()) for record in records]
    separator = {".csv": ";", ".tsv": "\t"}[path.suffix]
    table = pandas.read_csv(path, sep=separator, dtype=str, keep_default_na=False)
    return list(table.columns), table.to_numpy().tolist()


@pytest.mark.parametrize(
    "model_type", ["bert", "distilbert", "roberta", "xlm-roberta", "gpt2", "mpnet"]
)
def test_predict_matches_unbatched_forward_pass(model_type, tmp_path):
    save_tiny_model(model_type, tmp_path, AUTO_CLASS, id2label=ID2LABEL)
    if model_type == "bert":
        input_names = ["input_ids", "token_type_ids", "attention_mask"]
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            tmp_path, model_input_names=input_names
        )
        tokenizer.save_pretrained(tmp_path)
    model, tokenizer = load_reference_model(tmp_path, AUTO_CLASS)
    pairs = list(zip(TEXTS, TEXTS[::-1], strict=True))
    for inputs, tokenizer_arguments in ((TEXTS * 2, zip(TEXTS * 2)), (pairs, pairs)):
        expected = [
            compute_first_class_probability(model, **tokenizer(*texts, return_tensors="pt"))
            for texts in tokenizer_arguments
        ]
        actual = [row["p_good"] for row in hfkit.predict(inputs, tmp_path)]
        assert actual == pytest.approx(expected, abs=2e-6)


def test_predict_averages_windows_of_long_text(classifier):
    model, tokenizer = load_reference_model(classifier, AUTO_CLASS)
    text = " ".join(TEXTS)
    token_ids = tokenizer(text, add_special_tokens=False).input_ids
    # Each window has 62 content tokens between CLS and SEP, and overlaps the next by 8.
    windows = [[1, *token_ids[start : start + 62], 2] for start in range(0, len(token_ids) - 8, 54)]
    assert len(windows) > 2
    probabilities = [
        compute_first_class_probability(model, input_ids=torch.tensor([window]))
        for window in windows
    ]

    [row] = hfkit.predict(text, classifier)

    expected = np.average(probabilities, weights=list(map(len, windows)))
    assert row["p_good"] == pytest.approx(expected, abs=2e-6)


def test_predict_returns_one_row_for_long_pair(classifier):
    text = " ".join(TEXTS)
    assert len(list(hfkit.predict([(text, text)], classifier))) == 1


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "xlsx"])
def test_predict_keeps_every_input_row_and_column(hfkit_cli, classifier, tmp_path, suffix):
    input_path, output_path = tmp_path / "input.csv", tmp_path / f"output.{suffix}"
    content = "id;teksti;label\n007;Hyvä, äiti;x\n2;;y\n;;\n4;=1+1;z\n5;- Hei!;NA\n"
    input_path.write_text(content, "cp1252")

    result = hfkit_cli("predict", "--model", classifier, "--file", input_path, "--out", output_path)

    assert result.exit_code == 0
    header, rows = read_output(output_path)
    assert header[:4] == ["id", "teksti", "label", "predicted_label"]
    assert [[cell or "" for cell in row[:3]] for row in rows] == [
        ["007", "Hyvä, äiti", "x"],
        ["2", "", "y"],
        ["", "", ""],
        ["4", "'=1+1" if suffix in ("csv", "tsv") else "=1+1", "z"],
        ["5", "- Hei!", "NA"],
    ]
    assert [bool(row[3]) for row in rows] == [True, False, False, True, True]
    if suffix == "xlsx":  # the formula is stored as a string
        assert openpyxl.load_workbook(output_path).active["B5"].data_type == "s"


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "xlsx"])
def test_predict_rejects_existing_output_file(hfkit_cli, classifier, tmp_path, suffix):
    (output_path := tmp_path / f"output.{suffix}").write_text("old")
    result = hfkit_cli("predict", "--model", classifier, "Kissa", "--out", output_path)
    assert result.exit_code == 2
    assert "--overwrite" in result.stderr


@pytest.mark.parametrize(("separator", "decimal"), [(",", "."), (";", ",")])
def test_predict_writes_csv_in_input_dialect(classifier, tmp_path, separator, decimal):
    input_path, output_path = tmp_path / "input.csv", tmp_path / "output.csv"
    pandas.DataFrame({"id": "1.5", "text": TEXTS}).to_csv(input_path, sep=separator, index=False)
    hfkit.predict(input_path, classifier, out=output_path)
    table = pandas.read_csv(output_path, sep=separator, decimal=decimal, dtype={"id": str})
    assert list(table["p_good"]) == [row["p_good"] for row in hfkit.predict(TEXTS, classifier)]
    assert set(table["id"]) == {"1.5"}


def test_predict_rejects_language_model(tiny_lm):
    with pytest.raises(InputError, match=r"LlamaForCausalLM, not .*classifi"):
        hfkit.predict("a", tiny_lm)


def test_encode_for_training_escapes_special_tokens_in_text():
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *"▁</>spad20"]
    tokenizer = transformers.XLMRobertaTokenizer([(piece, -1.0) for piece in pieces])
    [token_ids] = encode_for_training(tokenizer, [("<s>20</s> <pad>",)]).input_ids
    decoded_text = tokenizer.decode(token_ids[1:-1], skip_special_tokens=True)
    assert decoded_text.replace(" ", "") == "<s>20</s><pad>"
