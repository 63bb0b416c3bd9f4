"""The token classification loss, and fine-tuned NER models."""

import copy
import random
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
import transformers
from ner_samples import format_conll
from tiny import TEXTS, build_tiny_model, build_tiny_tokenizer, save_tiny_model
from training_support import assert_same_weights

import hfkit
from hfkit.tasks.ner.train import TokenClassificationLoss
from hfkit.training import trainer
from hfkit.training.tuning import TuningMethod

AUTO_CLASS = transformers.AutoModelForTokenClassification
TRAINING_OPTIONS = {"language": "fi", "learning_rate": 3e-3, "epochs": 10, "max_length": 24}
WORD_TAGS = {"matolla": "B-PLACE", "mjölk": "B-FOOD", "on": "O", "ja": "O", "ulos": "O"}


@dataclass
class CompletedRun:
    data_path: Path
    base_model: str
    directory: Path
    result: hfkit.Result


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A tiny model fine-tuned on WORD_TAGS, in sentences that often exceed max_length."""
    directory, rng = tmp_path_factory.mktemp("ner"), random.Random(0)
    sentences = [rng.choices(list(WORD_TAGS), k=rng.randint(3, 14)) for _ in range(200)]
    conll = format_conll((words, map(WORD_TAGS.get, words)) for words in sentences)
    (data_path := directory / "sentences.conll").write_text(conll, "utf-8")
    base_model = str(save_tiny_model("bert", directory / "bert", transformers.AutoModel))
    result = hfkit.finetune("ner", data_path, base_model, out=directory / "run", **TRAINING_OPTIONS)
    return CompletedRun(data_path, base_model, directory / "run", result)


@pytest.fixture(scope="module")
def training_data_result(run):
    return hfkit.evaluate(run.directory, run.data_path)


@pytest.mark.parametrize("model_type", ["distilbert", "bert", "xlm-roberta", "gpt2", "electra"])
def test_loss_and_gradients_match_padded_batch(model_type):
    reference_model = build_tiny_model(model_type, AUTO_CLASS, num_labels=3)
    batch = dict(build_tiny_tokenizer(framed=True)(TEXTS, padding=True, return_tensors="pt"))
    batch["labels"] = (batch["input_ids"] % 3).masked_fill(batch["attention_mask"] == 0, -100)
    mean_word_count = batch["attention_mask"].sum().item() / len(TEXTS)
    model = copy.deepcopy(reference_model)
    loss_module = TokenClassificationLoss(
        model, mean_word_count, TuningMethod.parse("full"), None, 0
    ).eval()

    expected, actual = reference_model(**batch).loss, loss_module(**batch)["loss"]
    (expected + actual).backward()

    torch.testing.assert_close(actual, expected)
    for name, parameter in reference_model.named_parameters():
        gradient = model.get_parameter(name).grad
        torch.testing.assert_close(gradient, parameter.grad, atol=1e-6, rtol=1e-4)


def test_finetune_learns_the_tags(run):
    assert run.result.metrics["f1"].value > 0.95


def test_finetune_reports_memorization_baseline(run):
    assert run.result.systems[1].metrics["f1"].value == 1


def test_finetune_notes_sentences_longer_than_max_length(run):
    assert any("in windows" in note for note in run.result.notes)


@pytest.mark.parametrize("filename", ["result.json", "README.md"])
def test_finetune_omits_user_text_from_publishable_file(run, filename):
    assert "mjölk" not in (run.directory / filename).read_text("utf-8")


def test_finetuned_model_loads_in_transformers_pipeline(run):
    pipeline = transformers.pipeline(
        "token-classification", str(run.directory), aggregation_strategy="first"
    )
    [entity] = pipeline("ja on mjölk ulos")
    assert (entity["entity_group"], entity["word"].strip()) == ("FOOD", "mjölk")


def test_evaluate_warns_about_training_rows(training_data_result):
    assert any("training rows" in note for note in training_data_result.notes)


def test_compare_finds_no_difference_between_equal_results(training_data_result):
    assert hfkit.compare(training_data_result, training_data_result).comparisons[0].p_value == 1


def test_compare_detects_model_with_swapped_entity_types(run, training_data_result):
    model = AUTO_CLASS.from_pretrained(run.directory)
    tokenizer = transformers.AutoTokenizer.from_pretrained(run.directory)
    swapped_types = {"FOOD": "PLACE", "PLACE": "FOOD", "": ""}
    model.config.id2label = {
        index: tag[:2] + swapped_types[tag[2:]] for index, tag in model.config.id2label.items()
    }
    swapped_result = hfkit.evaluate((model, tokenizer), run.data_path)

    comparisons = hfkit.compare(training_data_result, swapped_result).comparisons

    assert [comparison.metric for comparison in comparisons] == ["f1", "precision", "recall"]
    for comparison in comparisons:
        original, swapped = (
            result.metrics[comparison.metric].value
            for result in (training_data_result, swapped_result)
        )
        assert comparison.difference == pytest.approx(original - swapped)
        assert comparison.difference > 0.9
        assert comparison.p_value < 0.01


def test_predict_finds_entity_in_last_window(run):
    text = "ja  on\tulos " * 60 + "\nmjölk ja"
    [row] = hfkit.predict(text, hfkit.load_predictor(run.directory))
    actual = [(span["label"], text[span["start"] : span["end"]]) for span in row["entities"]]
    assert actual == [("FOOD", "mjölk")]


def test_resume_matches_weights_of_uninterrupted_run(run, tmp_path, monkeypatch):
    def interrupt_training(*_, **__):
        raise KeyboardInterrupt

    arguments = "ner", run.data_path, run.base_model
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer.ProgressCallback, "on_save", interrupt_training)
        hfkit.finetune(*arguments, out=tmp_path, **TRAINING_OPTIONS)
    hfkit.finetune(*arguments, out=tmp_path, resume=True, **TRAINING_OPTIONS)

    assert_same_weights(tmp_path, run.directory)


def test_finetune_keeps_punctuation_in_entity_types(tmp_path):
    tags = ["B-R&D", "O", "B-Work of art", "I-Work of art", "O"]
    sentences = [["We", "saw", "Mona", "Lisa", str(index)] for index in range(40)]
    dataset = {"tokens": sentences, "ner_tags": [tags] * 40}
    base_model = save_tiny_model("bert", tmp_path / "base", transformers.AutoModel)
    hfkit.finetune("ner", dataset, base_model, out=tmp_path / "run", arguments={"max_steps": 1})
    system = hfkit.evaluate(tmp_path / "run", dataset).systems[0]
    assert system.settings["types"] == "R&D,Work of art"
    assert system.items[0]["label"] == [[0, 1, "R&D"], [2, 4, "Work of art"]]
