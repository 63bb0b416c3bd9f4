"""The warning for a model that scores worse than a baseline."""

from result_support import find_notes
from sklearn.metrics import accuracy_score, root_mean_squared_error
from tiny_runs import FIXTURES, finetune_encoder, read_rows

import hfkit
from hfkit import Result


def compute_reference_metric(metric, system):
    return metric(*([item[key] for item in system.items] for key in ("label", "prediction")))


def test_finetune_warns_when_accuracy_is_below_tfidf(tmp_path):
    result = finetune_encoder("classify", read_rows("classifier"), tmp_path, learning_rate=1e-9)
    model, baseline = (
        compute_reference_metric(accuracy_score, system) for system in result.systems[:2]
    )
    expected = f"worse than the baseline 'TF-IDF': accuracy {model:.4f} against {baseline:.4f}"
    assert model < baseline
    assert find_notes(result, expected) and find_notes(Result.load(tmp_path), expected)


def test_finetune_warns_when_rmse_is_above_the_baseline(tmp_path):
    rows = [row | {"label": 0.5 + (row["label"] == "good")} for row in read_rows("classifier")]
    result = finetune_encoder("classify", rows, tmp_path, problem="regression", learning_rate=1e-9)
    model, baseline = (
        compute_reference_metric(root_mean_squared_error, system) for system in result.systems[:2]
    )
    assert find_notes(result, f"RMSE {model:.4f} against {baseline:.4f}")


def test_train_does_not_warn_when_the_model_outperforms_the_baseline(tmp_path):
    texts = [row["text"] for row in read_rows("lm")]
    result = hfkit.train("lm", texts, arch="ngram", out=tmp_path)
    model, uniform = (system.metrics["bits_per_char"].value for system in result.systems)
    assert model < uniform and not find_notes(result, "worse than")


def test_evaluate_warns_when_accuracy_is_below_the_majority_class():
    rows = read_rows("classifier")
    model = FIXTURES / "finished/classifier"
    opposite = {"good": "bad", "bad": "good"}
    predictions = hfkit.predict([row["text"] for row in rows], model)
    rows = [{"text": row["text"], "label": opposite[row["label"]]} for row in predictions]
    assert find_notes(hfkit.evaluate(model, rows), "worse than the baseline 'majority'")
