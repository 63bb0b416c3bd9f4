"""Training a classifier with --teacher."""

from types import SimpleNamespace

import pytest
import torch
import transformers
from tiny import TEXTS, build_tiny_model, build_tiny_tokenizer, save_tiny_model

import hfkit
from hfkit import InputError
from hfkit.tasks.classification import evaluate

ROWS = [
    {"text": f"{text} {index}", "label": "neg" if index % 2 else "pos"}
    for text in TEXTS
    for index in range(12)
]
OPTIONS = {"language": "fi", "learning_rate": 3e-3, "epochs": 4}
TEACHER_LABELS = ["POSITIVE", "neutral", "NEGATIVE"]  # the data's order is neg, pos
STUDENT_SECONDS_PER_ROW, TEACHER_SECONDS_PER_ROW = 0.01, 0.04


def build_constant_teacher(labels, logits):
    auto_class = transformers.AutoModelForSequenceClassification
    model = build_tiny_model("bert", auto_class, id2label=dict(enumerate(labels)))
    model.classifier.weight.data.zero_()
    model.classifier.bias.data = torch.tensor(logits)
    return model, build_tiny_tokenizer(framed=True)


def patch_evaluation_clock(monkeypatch):
    """Replace the clock of the evaluation with one that advances only when a row is classified."""
    durations, classify = [1000.0], evaluate.classify

    def classify_and_advance(classifier, rows):
        is_teacher = list(classifier.model.labels) == TEACHER_LABELS
        for prediction in classify(classifier, rows):
            durations.append(TEACHER_SECONDS_PER_ROW if is_teacher else STUDENT_SECONDS_PER_ROW)
            yield prediction

    monkeypatch.setattr(evaluate, "classify", classify_and_advance)
    monkeypatch.setattr(evaluate, "time", SimpleNamespace(perf_counter=lambda: sum(durations)))


@pytest.fixture(scope="module")
def student(tmp_path_factory):
    return save_tiny_model("bert", tmp_path_factory.mktemp("bert"), transformers.AutoModel)


@pytest.fixture(scope="module")
def teacher():
    return build_constant_teacher(TEACHER_LABELS, [6.0, 9, 0])


@pytest.fixture(scope="module")
def result(student, teacher, tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        patch_evaluation_clock(monkeypatch)
        out = tmp_path_factory.mktemp("run")
        return hfkit.finetune("classify", ROWS, student, teacher=teacher, out=out, **OPTIONS)


def test_load_teacher_rejects_unmatched_labels(student, tmp_path):
    teacher = build_constant_teacher(["good", "bad"], [0.0, 0])
    with pytest.raises(InputError, match="the teacher's are good, bad"):
        hfkit.finetune("classify", ROWS, student, teacher=teacher, out=tmp_path, **OPTIONS)


def test_student_follows_teacher_with_reordered_labels(result):
    student_items, teacher_items = (system.items for system in result.systems[:2])
    assert {item["prediction"] for item in student_items + teacher_items} == {"pos"}
    assert min(item["confidence"] for item in student_items) > 0.7


def test_result_reports_teacher_parameter_count(result, teacher):
    assert result.systems[1].metrics["parameters"].value == teacher[0].num_parameters()


def test_result_reports_measured_throughput_of_each_model(result):
    actual = [system.metrics["sentences_per_second"].value for system in result.systems[:2]]
    assert actual == pytest.approx([1 / STUDENT_SECONDS_PER_ROW, 1 / TEACHER_SECONDS_PER_ROW])


def test_result_notes_unused_teacher_label(result):
    assert any("Unused teacher labels: neutral" in note for note in result.notes)
