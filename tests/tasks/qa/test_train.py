"""Span labels, the QA loss, and fine-tuned QA models."""

import copy
import random

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tiny import TEXTS, build_tiny_model, build_tiny_tokenizer, save_tiny_model

import hfkit
from hfkit.tasks.qa.data import QaExample
from hfkit.tasks.qa.model import encode_questions
from hfkit.tasks.qa.train import QaLoss, _build_rows
from hfkit.training.tuning import TuningMethod

TRAINING_OPTIONS = {"language": "fi", "max_length": 32}


@pytest.fixture(scope="module")
def rows():
    """Passages whose answer is "Kissa". Every third question is unanswerable."""
    rng, rows = random.Random(0), []
    for index in range(300):
        words = rng.choices(["on", "ja", "ulos"], k=rng.randint(5, 20))
        answer = "Kissa" if index % 3 else ""
        words.insert(rng.randint(1, len(words)), answer or "ja")
        rows.append({"question": str(index), "context": " ".join(words), "answer": answer})
    return rows


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("qa") / "run"


@pytest.fixture(scope="module")
def training_result(rows, run_directory):
    base_model = save_tiny_model("bert", run_directory.with_name("bert"), transformers.AutoModel)
    return hfkit.finetune(
        "qa", rows, base_model, out=run_directory, epochs=5, learning_rate=3e-3, **TRAINING_OPTIONS
    )


@given(st.integers(0, 39), st.integers(1, 2), st.integers(24, 60))
def test_span_labels_select_answer_tokens(word_index, word_count, max_length):
    tokenizer, words = build_tiny_tokenizer(framed=True), [f"{index}ä" for index in range(42)]
    passage, answer = " ".join(words), " ".join(words[word_index : word_index + word_count])
    offset = f" {passage}".index(f" {answer}")
    example = QaExample(("a", passage), (answer,), 0, (offset, offset + len(answer)))
    encodings = encode_questions(tokenizer, [example.texts], max_length)

    features, dropped_count = _build_rows([example], encodings)

    labeled_texts = set()
    for feature in features:
        assert len(feature["input_ids"]) <= max_length
        start, end = feature["labels"]
        if start:  # position 0 labels a window without the answer
            labeled_texts.add(tokenizer.decode(feature["input_ids"][start : end + 1]).strip())
    assert labeled_texts == (set() if dropped_count else {answer})
    if dropped_count:
        assert len(tokenizer.tokenize(answer)) >= max_length // 3


@pytest.mark.parametrize("model_type", ["distilbert", "bert", "electra"])
def test_loss_equals_mean_of_unbatched_losses(model_type):
    reference_model = build_tiny_model(model_type, transformers.AutoModelForQuestionAnswering)
    tokenizer = build_tiny_tokenizer(framed=True)
    positions = {"start_positions": torch.tensor([1]), "end_positions": torch.tensor([2])}
    reference_losses = [
        reference_model(**tokenizer(text, return_tensors="pt"), **positions).loss for text in TEXTS
    ]
    loss_module = QaLoss(copy.deepcopy(reference_model), TuningMethod.parse("full"), None, 0).eval()
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")

    actual = loss_module(**batch, labels=torch.tensor([[1, 2]] * len(TEXTS)))["loss"]

    torch.testing.assert_close(actual, torch.stack(reference_losses).mean())


def test_finetune_learns_the_answers(training_result):
    assert training_result.metrics["exact_match"].value > 0.9


@pytest.mark.usefixtures("training_result")
def test_finetuned_model_abstains_on_unanswerable_question(rows, run_directory):
    predictions = hfkit.predict(rows[:2], run_directory, text=[1, 2])
    assert [row["answer"] for row in predictions] == ["", "Kissa"]


@pytest.mark.usefixtures("training_result")
def test_finetune_omits_user_text_from_publishable_result(run_directory):
    assert "Kissa" not in (run_directory / "result.json").read_text("utf-8")


def test_finetune_keeps_pretrained_qa_head(rows, run_directory, training_result, tmp_path):
    result = hfkit.finetune(
        "qa", rows, run_directory, out=tmp_path, learning_rate=1e-9, **TRAINING_OPTIONS
    )
    assert result.systems[1].name == "before training"
    assert result.metrics == result.systems[1].metrics == training_result.metrics
