"""Predicting a label and class probabilities for each row."""

from typing import Any

from hfkit.data.labels import REGRESSION
from hfkit.inference.predictor import Predictions, Predictor
from hfkit.inference.sequence_classifier import check_pairs, classify, decode_label, load_classifier
from hfkit.inference.task_model import Texts, describe_windows
from hfkit.options import ModelOptions


def build_predictor(model: Any, options: ModelOptions, column_count: int) -> Predictor:
    """Load a classifier that adds `label` and, except for regression, `p_CLASS` for each class."""
    classifier = load_classifier(model, options)
    check_pairs(classifier, column_count)
    classes = [] if classifier.problem == REGRESSION else classifier.classes

    def predict(rows: list[Texts]) -> Predictions:
        for output in classify(classifier, rows):
            label = decode_label(classifier.problem, classifier.classes, output.scores)
            probabilities = output.scores.round(6).tolist()[: len(classes)]
            yield [label, *probabilities], describe_windows(output.windows)

    return Predictor(["label", *(f"p_{name}" for name in classes)], predict)
