"""Paired tests between saved results."""

import json

import pytest
import transformers
from tiny import TEXTS, build_tiny_model, build_tiny_tokenizer

import hfkit
from hfkit import InputError

REFERENCES = [f"one two three four {index}" for index in range(9)]
EXTENDED_HYPOTHESES = [f"{reference} x" for reference in REFERENCES]
TRUNCATED_HYPOTHESES = [reference[4 + index % 5 :] for index, reference in enumerate(REFERENCES)]


def compute_perplexity(model_type, **options):
    model_and_tokenizer = build_tiny_model(model_type), build_tiny_tokenizer()
    return hfkit.perplexity(TEXTS, model_and_tokenizer, **options)


def assert_difference_matches_metrics(first, second, metric):
    comparisons = hfkit.compare(first, second).comparisons
    [actual] = [comparison.difference for comparison in comparisons if comparison.metric == metric]
    assert actual == pytest.approx(first.metrics[metric].value - second.metrics[metric].value)


@pytest.fixture(scope="module")
def perplexity_result():
    return compute_perplexity("llama")


def test_compare_of_saved_results_matches_joint_run(hfkit_cli, tmp_path):
    metrics = ["bleu", "ter", "rouge1"]
    systems = {"extended": EXTENDED_HYPOTHESES, "truncated": TRUNCATED_HYPOTHESES}
    for name, hypotheses in systems.items():
        hfkit.score({name: hypotheses}, REFERENCES, metrics).save(tmp_path / name)

    output = hfkit_cli("compare", tmp_path / "extended", tmp_path / "truncated", "--json").out

    actual = [record for record in json.loads(output)["comparisons"] if record["metric"] in metrics]
    assert actual == hfkit.score(systems, REFERENCES, metrics).to_dict()["comparisons"]


def test_compare_reports_bits_per_byte_difference(perplexity_result):
    other_result = compute_perplexity("gpt2")
    assert_difference_matches_metrics(perplexity_result, other_result, "bits_per_byte")


def test_compare_reports_rmse_difference():
    rows = [{"text": text, "label": index / 7} for index, text in enumerate(TEXTS * 2)]
    auto_class, results = transformers.AutoModelForSequenceClassification, []
    for model_type in ("bert", "distilbert"):
        config = build_tiny_model(model_type, auto_class).config
        config.num_labels, config.problem_type = 1, "regression"
        model = auto_class.from_config(config)
        results.append(hfkit.evaluate((model, build_tiny_tokenizer()), rows))
    assert_difference_matches_metrics(*results, "rmse")


def test_compare_rejects_different_bos_settings(perplexity_result):
    with pytest.raises(InputError, match=r"start_token is True .*False"):
        hfkit.compare(perplexity_result, compute_perplexity("gpt2", bos=False))


def test_compare_rejects_different_tasks(perplexity_result):
    with pytest.raises(InputError, match=r"perplexity result .* score result"):
        hfkit.compare(perplexity_result, hfkit.score(EXTENDED_HYPOTHESES, REFERENCES))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 5}, "9 rows.* 5 rows"),
        ({"lowercase": True}, "bleu lowercase is False .*True"),
        ({"stem": "fi"}, "rouge stem is no .*snowball-finnish"),
        ({"normalize": False}, "normalize is True .*False"),
        ({"metrics": "ter"}, "no metric in common"),
    ],
)
def test_compare_rejects_incompatible_score_results(options, message):
    first = hfkit.score(EXTENDED_HYPOTHESES, REFERENCES)
    second = hfkit.score(TRUNCATED_HYPOTHESES, REFERENCES, **options)
    with pytest.raises(InputError, match=message):
        hfkit.compare(first, second)


@pytest.mark.parametrize("content", ["", "[1]", '{"format": 1}', '{"format": 99}'])
def test_compare_rejects_invalid_result_file(hfkit_cli, tmp_path, content):
    (path := tmp_path / "result.json").write_text(content)
    result = hfkit_cli("compare", path, path)
    assert result.exit_code == 2
    assert len(result.stderr.splitlines()) == 1
