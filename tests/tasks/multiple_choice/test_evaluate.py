"""Evaluation on multiple choice and minimal pairs, with lm-eval as the reference."""

import numpy as np
import pandas
import pytest
import transformers
from choice_samples import ROWS, write_questions
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from scipy.stats import binomtest
from tiny import TEXTS, build_tiny_model, build_tiny_tokenizer, save_tiny_model

import hfkit
from hfkit import InputError
from hfkit.data.load import SAMPLES

MAX_POSITIONS = 120  # shorter than the "letters" prompts, and longer than the "text" prompts
SAMPLE = pandas.read_csv(SAMPLES / "choices.tsv", sep="\t")
MINIMAL_PAIRS = {"sentence_good": TEXTS[:4], "sentence_bad": [*TEXTS[1:4], TEXTS[3]]}


def compute_reference_log_likelihoods(model, requests, **options):
    """Return lm-eval's log-likelihood of each (context, continuation) in `requests`."""
    instances = [Instance("loglikelihood", {}, request, 0) for request in requests]
    outputs = HFLM(model, device="cpu", **options).loglikelihood(instances, True)
    return [log_likelihood for log_likelihood, _ in outputs]


def get_log_likelihoods(result):
    return [value for item in result.items for value in item["log_likelihoods"]]


def build_one_shot_requests(prompt_style):
    if prompt_style == "text":
        prefix = "Question: a?\nAnswer: on\n\n"
        return [
            (f"{prefix}Question: {question}\nAnswer:", f" {choice}")
            for question, *choices in ROWS
            for choice in choices
        ]
    prefix = "The following are multiple choice questions (with answers) about cats.\n\n"
    prefix += "a?\nA. ja\nB. on\nC. ulos\nAnswer: B\n\n"
    template = "{}\nA. {}\nB. {}\nC. {}\nAnswer:"
    return [(prefix + template.format(*row), f" {letter}") for row in ROWS for letter in "ABC"]


@pytest.fixture(scope="module", params=["letters", "text"])
def prompt_style(request):
    return request.param


@pytest.fixture(scope="module", params=["llama", "gpt2", "bloom"])
def model_and_tokenizer(request):
    model = build_tiny_model(request.param, max_position_embeddings=MAX_POSITIONS)
    return model, build_tiny_tokenizer(adds_bos=request.param == "llama")


@pytest.fixture(scope="module")
def one_shot_result(model_and_tokenizer, prompt_style, tmp_path_factory):
    directory = tmp_path_factory.mktemp("questions")
    write_questions(directory / "cats_dev.csv", "B", rows=[["a?", "ja", "on", "ulos"]])
    path = write_questions(directory / "cats_test.csv", "ACB")
    return hfkit.evaluate(model_and_tokenizer, path, shots=1, prompt=prompt_style, language="en")


@pytest.fixture(scope="module")
def minimal_pair_result(tiny_lm):
    return hfkit.evaluate(tiny_lm, MINIMAL_PAIRS)


def test_log_likelihoods_match_lm_eval(one_shot_result, model_and_tokenizer, prompt_style):
    model, tokenizer = model_and_tokenizer
    expected = compute_reference_log_likelihoods(
        model, build_one_shot_requests(prompt_style), tokenizer=tokenizer, max_length=MAX_POSITIONS
    )
    assert get_log_likelihoods(one_shot_result) == pytest.approx(expected, rel=1e-4)


def test_evaluate_notes_truncated_prompts(one_shot_result, prompt_style):
    has_note = any(f"{MAX_POSITIONS} tokens" in note for note in one_shot_result.notes)
    assert has_note == (prompt_style == "letters")


def test_normalized_accuracy_divides_by_character_count(one_shot_result, prompt_style):
    for item, (_, *choices) in zip(one_shot_result.items, ROWS, strict=True):
        lengths = [len(choice) if prompt_style == "text" else 1 for choice in choices]
        prediction = np.divide(item["log_likelihoods"], lengths).argmax()
        assert item["right_normalized"] == (prediction == item["label"])


def test_chance_baseline_is_inverse_of_choice_count(one_shot_result):
    assert one_shot_result.systems[1].metrics["accuracy"].value == pytest.approx(1 / 3)


def test_minimal_pair_log_likelihoods_match_lm_eval(minimal_pair_result, tiny_lm):
    pairs = zip(*MINIMAL_PAIRS.values(), strict=True)
    requests = [("", f" {text}") for pair in pairs for text in pair]
    expected = compute_reference_log_likelihoods(tiny_lm, requests)
    assert get_log_likelihoods(minimal_pair_result) == pytest.approx(expected, rel=1e-4)


def test_tied_minimal_pair_scores_one_half(minimal_pair_result):
    assert minimal_pair_result.items[-1]["right"] == 0.5


def test_mmlu_log_likelihoods_match_lm_eval(data):
    model_name = "distilbert/distilgpt2"
    frame = pandas.read_csv(data / "tasks/mmlu/marketing_test.csv")[:4]
    template = "{}\nA. {}\nB. {}\nC. {}\nD. {}\nAnswer:"
    requests = [
        (template.format(question.strip(), *choices), f" {letter}")
        for question, *choices in frame.to_numpy()
        for letter in "ABCD"
    ]
    actual = get_log_likelihoods(hfkit.evaluate(model_name, frame))
    expected = compute_reference_log_likelihoods(model_name, requests)
    assert actual == pytest.approx(expected, rel=1e-4)


def test_evaluate_excludes_fewshot_examples_from_scoring(tiny_lm, tmp_path, hfkit_cli):
    path = tmp_path / "result.json"
    options = "--model", tiny_lm, "--data", "sample", "--shots", 2, "--out", path
    output = hfkit_cli("evaluate", *options).out
    assert "16 rows" in output
    assert "chance" in output

    result = hfkit.Result.load(path)
    questions = set(SAMPLE["question"])
    prompt_lines = {line for [line] in result.tables[-1].rows}
    fewshot_questions = (questions & prompt_lines) - {result.items[0]["text"]}
    assert len(fewshot_questions) == 2
    assert {item["text"] for item in result.items} == questions - fewshot_questions


def test_compare_matches_exact_sign_test(tiny_lm, tmp_path):
    """On binary scores, the paired permutation test converges to the sign test."""
    # The first model's predictions become the answer keys, so that its accuracy is the higher.
    items = hfkit.evaluate(tiny_lm, SAMPLE, prompt="text").items
    questions = SAMPLE.assign(answer=["ABC"[item["prediction"]] for item in items])
    models = tiny_lm, (build_tiny_model("gpt2"), build_tiny_tokenizer())
    results = [hfkit.evaluate(model, questions, prompt="text") for model in models]
    paths = tmp_path / "first.json", tmp_path / "second.json"
    for result, path in zip(results, paths, strict=True):
        result.save(path)
    error_count = sum(not item["right"] for item in results[1].items)
    assert error_count >= 3

    comparison = hfkit.compare(*paths).comparisons[0]

    assert comparison.metric == "accuracy"
    assert comparison.difference == pytest.approx(error_count / len(questions))
    assert comparison.p_value == pytest.approx(binomtest(0, error_count).pvalue, abs=0.02)
    assert hfkit.compare(paths[0], paths[0]).comparisons[0].p_value == 1


def test_evaluate_rejects_shots_that_leave_no_test_example(tiny_lm):
    with pytest.raises(InputError, match="--shots"):
        hfkit.evaluate(tiny_lm, "sample", shots=18)


def test_evaluate_rejects_masked_language_model(tmp_path):
    model = save_tiny_model("bert", tmp_path, transformers.AutoModelForMaskedLM)
    with pytest.raises(InputError, match=r"BertForMaskedLM, not .*causal language model"):
        hfkit.evaluate(model, "sample")
