"""Answer extraction, with an unbatched loop over windows as the reference."""

import copy

import pytest
import transformers
from qa_samples import PASSAGE, read_questions
from reference_spans import predict_reference_answer
from tiny import TEXTS, build_tiny_model, build_tiny_tokenizer

import hfkit
from hfkit import InputError

MODEL_NAME = "distilbert/distilbert-base-cased-distilled-squad"
AUTO_CLASS = transformers.AutoModelForQuestionAnswering
MAX_LENGTH = 60


def build_model_and_tokenizer(model_type):
    tokenizer = copy.deepcopy(build_tiny_tokenizer(framed=True))
    tokenizer.model_max_length = MAX_LENGTH
    return build_tiny_model(model_type, AUTO_CLASS), tokenizer


@pytest.mark.parametrize("abstain", [False, True])
@pytest.mark.parametrize("model_type", ["bert", "xlm-roberta", "electra", "gpt2"])
def test_predict_matches_reference_answers(model_type, abstain):
    model, tokenizer = build_model_and_tokenizer(model_type)
    if model_type == "bert":
        tokenizer.model_input_names = ["input_ids", "token_type_ids", "attention_mask"]
    passages = [" ".join(TEXTS[start:]) for start in range(len(TEXTS))]
    pairs = [(question, passage) for passage in passages for question in ("a", "Kissa?")]

    rows = list(hfkit.predict(pairs, (model, tokenizer), abstain=abstain))

    assert [row["answer"] for row in rows] == [
        predict_reference_answer(model, tokenizer, *pair, MAX_LENGTH, abstain) for pair in pairs
    ]
    for row in rows:
        assert row["answer"] in ("", row["text_pair"][row["start"] : row["end"]])


def test_single_long_question_is_truncated():
    model_and_tokenizer = build_model_and_tokenizer("bert")
    pairs = [("Kissa?", PASSAGE), ("Mikä " * 100, PASSAGE), ("Kuka?", PASSAGE)]
    rows = [{"question": question, "context": text, "answer": "Åbo"} for question, text in pairs]
    assert "question of 1 row" in " ".join(hfkit.evaluate(model_and_tokenizer, rows).notes)
    assert len(list(hfkit.predict(pairs, model_and_tokenizer))) == 3


def test_predict_rejects_swapped_question_and_passage():
    with pytest.raises(InputError, match="question first"):
        hfkit.predict([(PASSAGE * 20, "Kuka?")], build_model_and_tokenizer("bert"))


def test_evaluate_matches_reference_answers_on_xquad(data):
    examples = read_questions(data / "tasks/xquad.en.json")
    assert len(examples) == 1190
    longest_example = max(examples, key=lambda example: len(example[1]))
    rows = [
        {"question": question, "context": passage, "answers": answers}
        for question, passage, answers, _ in [*examples[::60], longest_example]
    ]
    model = AUTO_CLASS.from_pretrained(MODEL_NAME)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL_NAME)

    result = hfkit.evaluate(MODEL_NAME, rows)

    assert [item["answer"] for item in result.items] == [
        predict_reference_answer(model, tokenizer, row["question"], row["context"]) for row in rows
    ]
    assert result.metrics["f1"].value > 0.7
    assert result.items[-1]["windows"] > 1


@pytest.mark.usefixtures("large_download")
def test_predict_command_prints_answer_after_passage(hfkit_cli):
    result = hfkit_cli("predict", "--model", MODEL_NAME, "When?", "--passage", "It opens at nine.")
    assert "nine" in result.out.split("nine.")[1]
