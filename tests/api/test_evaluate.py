"""`hfkit.evaluate` with sequence classifiers."""

import pandas
import pytest
import transformers
from tiny import TEXTS, save_tiny_model

import hfkit
from hfkit import InputError

AUTO_CLASS = transformers.AutoModelForSequenceClassification
SST2_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return save_tiny_model(
        "bert", tmp_path_factory.mktemp("classifier"), AUTO_CLASS,
        id2label={0: "good", 1: "bad"}, max_position_embeddings=64,
    )  # fmt: skip


@pytest.fixture(scope="module")
def uppercase_labels(classifier):
    """TEXTS, labeled with the classifier's predictions in upper case."""
    labels = [row["label"].upper() for row in hfkit.predict(TEXTS, classifier)]
    return pandas.DataFrame({"text": TEXTS, "label": labels})


@pytest.fixture(scope="module")
def integer_labels(uppercase_labels):
    """The same rows with 1 for "good", which the model has at index 0."""
    return uppercase_labels.assign(label=(uppercase_labels["label"] == "GOOD").astype(int))


def test_evaluate_matches_transformers_pipeline_on_sst2(data):
    result = hfkit.evaluate(SST2_MODEL, data / "sentiment/sst2")
    assert result.metrics["accuracy"].value == pytest.approx(794 / 872)  # the published 91.1%
    items = result.items[:40]
    pipeline = transformers.pipeline("text-classification", SST2_MODEL)
    expected = [output["score"] for output in pipeline([item["text"] for item in items])]
    assert [item["confidence"] for item in items] == pytest.approx(expected, abs=1e-5)


def test_evaluate_matches_labels_by_name(classifier, uppercase_labels):
    assert hfkit.evaluate(classifier, uppercase_labels).metrics["accuracy"].value == 1


def test_evaluate_rejects_integer_labels_without_label_map(classifier, integer_labels):
    with pytest.raises(InputError, match="--label-map"):
        hfkit.evaluate(classifier, integer_labels)


def test_evaluate_applies_label_map_to_integer_labels(classifier, uppercase_labels, integer_labels):
    actual = hfkit.evaluate(classifier, integer_labels, label_map={1: "good", 0: "bad"})
    expected = hfkit.evaluate(classifier, uppercase_labels)
    assert actual.metrics["accuracy"].value == 1
    assert hfkit.compare(actual, expected).comparisons[0].p_value == 1


def test_compare_aligns_class_names_of_two_models(classifier, tmp_path):
    other_model = save_tiny_model("roberta", tmp_path, AUTO_CLASS, id2label={0: "NO", 1: "YES"})
    rows = pandas.DataFrame({"text": TEXTS, "label": ["good", "bad", "bad"] * 2 + ["good"]})
    first = hfkit.evaluate(classifier, rows)
    second = hfkit.evaluate(other_model, rows, label_map="good=YES,bad=NO")
    expected = first.metrics["macro_f1"].value - second.metrics["macro_f1"].value
    assert hfkit.compare(first, second).comparisons[1].difference == pytest.approx(expected)
