"""Runs of `hfkit train lm`, and the models that they save."""

import json
import math
from collections import Counter

import numpy as np
import pytest
import torch
import transformers

import hfkit
from hfkit import InputError
from hfkit.data.load import SAMPLES

BIGRAM_OPTIONS = {"arch": "ngram", "context": 1, "add_k": 1}
SWEEP_MODELS = ["ngram-4-char", "mlp-4-bpe40", "gpt-4-char"]


def test_neural_bigram_converges_to_count_table(tmp_path):
    rng = np.random.default_rng(0)
    names = ["".join(rng.choice(list("aabbbc"), rng.integers(1, 7))) for _ in range(300)]
    (tmp_path / "data").mkdir()
    for split, texts in {"train": names, "validation": ["abcabcab"], "test": ["cbacbacb"]}.items():
        (tmp_path / f"data/{split}.txt").write_text("\n".join(texts))
    options = {"hidden": 0, "batch_size": 300, "epochs": 150, "learning_rate": 0.05}
    hfkit.train(
        "lm", tmp_path / "data", arch="mlp", context=1, out=tmp_path / "run",
        arguments={"weight_decay": 0, "eval_strategy": "no"}, **options,
    )  # fmt: skip
    bigrams = Counter(pair for name in names for pair in zip("." + name, name + ".", strict=True))
    for letter in ".abc":
        total_count = sum(count for (first, _), count in bigrams.items() if first == letter)
        for row in hfkit.generate(letter.strip("."), tmp_path / "run", next=5):
            expected = bigrams[letter, row["token"].replace("</s>", ".")] / total_count
            assert row["probability"] == pytest.approx(expected, abs=0.01)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """The run directory and the result of three architectures with two tokenizers each."""
    directory = tmp_path_factory.mktemp("lm")
    options = {"arch": ["ngram", "mlp", "gpt"], "context": 4, "tokenizer": ["char", "bpe:40"]}
    return directory, hfkit.train("lm", "sample", out=directory, epochs=3, layers=1, **options)


def test_sweep_ranks_models_by_bits_per_char(sweep):
    systems = sweep[1].systems
    bits_per_char = [system.metrics["bits_per_char"].value for system in systems]
    assert len(systems) == 6 + 1  # with the baseline
    assert bits_per_char == sorted(bits_per_char)


def test_uniform_baseline_perplexity_is_alphabet_size_plus_eos(sweep):
    assert sweep[1].systems[-1].metrics["perplexity"].value == pytest.approx(20 + 1)


def test_perplexity_reproduces_reported_metrics(sweep):
    directory, result = sweep
    for system in result.systems[:-1]:
        model_directory = directory / system.name
        actual = hfkit.perplexity(file=model_directory / "report/test.txt", model=model_directory)
        for key in ("perplexity", "bits_per_char"):
            assert actual.metrics[key].value == pytest.approx(system.metrics[key].value)


def test_saved_models_load_in_transformers_with_reported_loss(sweep):
    directory, result = sweep
    for system in result.systems[:-1]:
        model = transformers.AutoModelForCausalLM.from_pretrained(directory / system.name)
        tokenizer = transformers.AutoTokenizer.from_pretrained(directory / system.name)
        item = min(system.items, key=lambda item: item["tokens"])
        token_ids = torch.tensor([[0, *tokenizer(item["text"]).input_ids, 0]])
        assert token_ids.shape[1] <= 5 or "gpt" not in system.name
        actual_loss = model(token_ids, labels=token_ids).loss.item()
        assert actual_loss == pytest.approx(item["nll"] / item["tokens"], rel=1e-4)
        assert system.metrics["parameters"].value == model.num_parameters()


def test_finished_sweep_is_not_replaced(sweep):
    with pytest.raises(InputError, match="finished run"):
        hfkit.train("lm", "sample", out=sweep[0], arch=["ngram", "mlp"])


@pytest.mark.parametrize("name", SWEEP_MODELS)
def test_generate_depends_only_on_its_seed(hfkit_cli, sweep, name):
    model, rng_state = sweep[0] / name, torch.get_rng_state()
    rows = hfkit.generate("a", model, count=40, length=20)
    assert torch.equal(torch.get_rng_state(), rng_state)
    cli_result = hfkit_cli(
        "generate", "a", "--model", model, "--count", 40, "--length", 20, "--json"
    )
    assert list(map(json.loads, cli_result.out.splitlines())) == rows
    assert rows != hfkit.generate("a", model, count=40, length=20, seed=1)


@pytest.mark.parametrize("name", SWEEP_MODELS)
def test_generate_marks_items_that_are_not_in_the_corpus(sweep, name):
    corpus_items = (SAMPLES / "names.txt").read_text("utf-8").split()
    for row in hfkit.generate("a", sweep[0] / name, count=40, length=20):
        assert row["text"][0] == "a"
        assert row["new"] == (row["text"] not in corpus_items)


@pytest.mark.parametrize("name", SWEEP_MODELS)
def test_generate_rejects_character_outside_alphabet(sweep, name):
    with pytest.raises(InputError, match="no token for 'Ж'"):
        hfkit.generate("aЖ", sweep[0] / name)


def test_word_model_scores_unknown_word_by_character(tmp_path):
    texts = [f"the cat sat on mat {index}" for index in range(40)]
    hfkit.train("lm", texts, arch="ngram", tokenizer="word", out=tmp_path)
    known, short, long = hfkit.perplexity(["the cat", "the tac", "the tacnomes"], tmp_path).items
    assert known["nll"] < short["nll"] < long["nll"]
    assert long["tokens"] == 11


def test_bigram_loss_on_english_names_matches_published_value(data, tmp_path):
    result = hfkit.train("lm", data / "names/names.txt", out=tmp_path, **BIGRAM_OPTIONS)
    assert 2.44 < result.metrics["loss"].value < 2.47
    assert result.systems[1].metrics["loss"].value == pytest.approx(math.log(27))


def test_workbook_and_text_file_of_finnish_names_give_equal_metrics(data, tmp_path):
    expected = hfkit.train("lm", data / "names/etunimet.txt", out=tmp_path / "a", **BIGRAM_OPTIONS)
    workbook, sheets = data / "names/etunimitilasto-dvv.xlsx", ["Miehet kaikki", "Naiset kaikki"]
    actual = hfkit.train("lm", workbook, sheet=sheets, out=tmp_path / "b", **BIGRAM_OPTIONS)
    assert actual.metrics == expected.metrics
    assert set("äöå-") <= set("".join(item["text"] for item in expected.items))


def test_test_file_of_data_directory_is_not_trained_on(tmp_path):
    for name in ("part-1", "part-2", "test"):
        (tmp_path / f"{name}.txt").write_text("\n".join(f"{name} {index}" for index in range(20)))
    result = hfkit.train("lm", tmp_path, arch="ngram", out=tmp_path / "run")
    assert [item["text"] for item in result.items] == [f"test {index}" for index in range(20)]
    assert result.tables[0].rows == [["all rows", 36, 4, 20]]


def test_overwrite_removes_only_models_of_replaced_sweep(tmp_path):
    out = tmp_path / "run"
    hfkit.train("lm", "sample", arch="ngram", context=[1, 2], out=out)
    hfkit.train("lm", "sample", arch="ngram", out=out / "unrelated")
    hfkit.train("lm", "sample", arch="ngram", context=[2, 3], out=out, overwrite=True)
    # Neither failed run may remove a model.
    with pytest.raises(InputError, match="too small"):
        hfkit.train(
            "lm", "sample", arch=["gpt", "mlp"], tokenizer="bpe:10", out=out, overwrite=True
        )
    with pytest.raises(InputError, match="was started with"):
        hfkit.train(
            "lm", "sample", arch="ngram", context=[1, 2], out=out / "unrelated", resume=True
        )
    model_names = {path.parent.name for path in out.glob("*/config.json")}
    assert model_names == {"ngram-2-char", "ngram-3-char", "unrelated"}


def test_resume_of_finished_run_requires_same_test_set(tmp_path):
    names, options = [f"nimi{index}" for index in range(30)], {"arch": "ngram", "out": tmp_path}
    expected = hfkit.train("lm", names, test=["mini1"], **options).metrics
    assert hfkit.train("lm", names, test=["mini1"], resume=True, **options).metrics == expected
    assert hfkit.Result.load(tmp_path).metrics == expected
    with pytest.raises(InputError, match="started with test fingerprint"):
        hfkit.train("lm", names, test=["mini2"], resume=True, **options)
