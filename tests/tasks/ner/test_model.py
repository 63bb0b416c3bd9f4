"""Predictions of a pretrained token classifier."""

import json

import pytest
import transformers
from reference_spans import predict_reference_tags

import hfkit
from hfkit.tasks.ner.tags import decode_entities

MODEL_NAME = "dslim/bert-base-NER"

pytestmark = pytest.mark.usefixtures("large_download")


def test_evaluate_matches_unbatched_forward_pass():
    model = transformers.AutoModelForTokenClassification.from_pretrained(MODEL_NAME)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL_NAME)
    result = hfkit.evaluate(MODEL_NAME, "sample")
    for item in result.items:
        expected = decode_entities(predict_reference_tags(model, tokenizer, item["text"].split()))
        assert item["prediction"] == list(map(list, expected))
    assert result.metrics["f1"].value > 0.8


def test_evaluate_drops_type_from_labels_and_predictions():
    result = hfkit.evaluate(MODEL_NAME, "sample", label_map="ORG=")
    assert "ORG" not in str([(item["label"], item["prediction"]) for item in result.items])


def test_predict_returns_character_offsets(hfkit_cli):
    text = "😀 Tove Jansson's flat (in Helsinki)."
    row = json.loads(hfkit_cli("predict", "--model", MODEL_NAME, text, "--json").out)
    actual = [(text[span["start"] : span["end"]], span["label"]) for span in row["entities"]]
    assert actual == [("Tove Jansson", "PER"), ("Helsinki", "LOC")]
