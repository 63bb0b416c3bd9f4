"""Run directories, results and indexes written by commit 98d80ec open with the same values."""

import hashlib
import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import hfkit
from hfkit import InputError, Result
from hfkit.cli import process

FIXTURES = Path(__file__).parent / "fixtures/format_1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_bytes())
TEXTS = EXPECTED["texts"]
RESULT_FILES = sorted(
    path.relative_to(FIXTURES).as_posix()
    for pattern in ("results/*.json", "finished/**/result.json")
    for path in FIXTURES.glob(pattern)
)
TRAINING_OPTIONS = {
    "learning_rate": 1e-2, "batch_size": 8, "device": "cpu",
    "arguments": {"max_steps": 12, "eval_steps": 4},
}  # fmt: skip


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """Run in a copy of the fixtures: stored paths are relative, and resuming writes files."""
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "format_1"))


def assert_contains(actual, expected, tolerance=1e-4):
    """Compare JSON values. `actual` may have additional keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value, tolerance)
    elif isinstance(expected, list):
        for actual_value, value in zip(actual, expected, strict=True):
            assert_contains(actual_value, value, tolerance)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=tolerance, abs=tolerance)
    else:
        assert actual == expected


def assert_same_scores(result, path, tolerance=1e-4):
    actual, expected = result.to_dict(), json.loads(Path(path).read_bytes())
    assert actual["data"] == expected["data"]
    for key in ("metrics", "items"):
        assert_contains(actual["systems"][0][key], expected["systems"][0][key], tolerance)


def resume_training(name, output_directory, **options):
    options |= TRAINING_OPTIONS | {"out": output_directory, "resume": True}
    if name == "gpt":
        return hfkit.train("lm", "data/lm.jsonl", width=16, layers=1, heads=2, **options)
    task = "classify" if name == "classifier" else name
    return hfkit.finetune(task, f"data/{name}.jsonl", "encoder", language="en", **options)


def search_index():
    model = Path("finished/embeddings").resolve()
    return hfkit.search(TEXTS, "data/lm.jsonl", model, index="index", top=3)


@pytest.mark.parametrize("path", RESULT_FILES)
def test_result_loads_with_every_field(path):
    assert_contains(Result.load(path).to_dict(), json.loads(Path(path).read_bytes()), tolerance=0)


@pytest.mark.parametrize("path", [path for path in RESULT_FILES if path.startswith("results/")])
def test_result_renders_its_data_name(path):
    result = Result.load(path)
    assert result.data["name"] in result.to_html()


@pytest.mark.parametrize("name", ["classifier", "ner", "qa"])
def test_predict_returns_the_stored_predictions(name):
    inputs = EXPECTED["questions"] if name == "qa" else TEXTS
    assert_contains(list(hfkit.predict(inputs, f"finished/{name}")), EXPECTED["predict"][name])


@pytest.mark.parametrize(
    ("name", "task"), [("classifier", "classification"), ("ner", "ner"), ("qa", "qa")]
)
def test_evaluate_returns_the_stored_scores(name, task):
    result = hfkit.evaluate(f"finished/{name}", f"data/{name}.jsonl", limit=12, language="en")
    assert_same_scores(result, f"results/{task}.json")
    comparisons = hfkit.compare(f"results/{task}.json", result).comparisons
    assert {comparison.p_value for comparison in comparisons} == {1}


@pytest.mark.parametrize("name", ["classifier", "ner", "qa"])
def test_evaluate_recognizes_the_training_file(name):
    result = hfkit.evaluate(f"finished/{name}", f"data/{name}.jsonl")
    assert any("training rows" in note for note in result.notes)


def test_embed_returns_the_stored_embeddings():
    assert_contains(hfkit.embed(TEXTS, "finished/embeddings").tolist(), EXPECTED["embed"])


def test_translate_returns_the_stored_translations():
    assert list(hfkit.translate(TEXTS, "finished/translator")) == EXPECTED["translate"]


@pytest.mark.parametrize("model", EXPECTED["nll"])
def test_scratch_model_returns_the_stored_nll(model):
    actual = [item["nll"] for item in hfkit.perplexity(TEXTS, model).items]
    assert_contains(actual, EXPECTED["nll"][model])


def test_compare_returns_the_stored_comparisons():
    assert_contains(hfkit.compare(*EXPECTED["nll"]).to_dict()["comparisons"], EXPECTED["compare"])


def test_compare_accepts_a_stored_word_pair_result():
    result = hfkit.words(model="data/vectors.txt", data="data/words.jsonl")
    comparisons = hfkit.compare("results/words.json", result).comparisons
    assert comparisons
    assert all(comparison.difference == pytest.approx(0, abs=1e-6) for comparison in comparisons)


@pytest.mark.parametrize("name", ["classifier", "gpt"])
def test_resume_reaches_the_result_of_the_uninterrupted_run(name, capsys):
    with hfkit.verbose():
        result = resume_training(name, f"unfinished/{name}")
    assert "checkpoint-4" in capsys.readouterr().err
    assert_same_scores(result, f"finished/{name}/report/result.json", tolerance=2e-3)


def test_resume_rejects_another_seed():
    with pytest.raises(InputError, match="was started with"):
        resume_training("classifier", "unfinished/classifier", seed=1)


@pytest.mark.parametrize("name", ["classifier", "ner", "qa", "embeddings", "gpt"])
def test_resume_of_a_finished_run_returns_its_result(name):
    result = resume_training(name, f"finished/{name}")
    assert result == Result.load(FIXTURES / f"finished/{name}/report/result.json")


def test_search_returns_the_stored_hits_and_keeps_the_index_file():
    [path] = Path("index").iterdir()
    assert_contains(search_index(), EXPECTED["search"])
    assert path.read_bytes() == (FIXTURES / path).read_bytes()


def test_search_reads_the_stored_index():
    """The file name hashes the model's paths and mtimes, so it is recomputed as 98d80ec does."""

    def compute_digest(value):
        return hashlib.sha256(json.dumps(value).encode()).hexdigest()

    directory = Path("finished/embeddings").resolve()
    files = sorted(filter(Path.is_file, [*directory.glob("*"), *directory.glob("[0-9]*/*")]))
    file_stats = [[str(file), file.stat().st_size, file.stat().st_mtime_ns] for file in files]
    fingerprint = compute_digest(file_stats)[:16]
    settings = {"pooling": "mean", "max_length": 64, "prompt": None, "query_prompt": None}
    texts = [json.loads(line)["text"] for line in Path("data/lm.jsonl").read_text().splitlines()]
    [path] = Path("index").iterdir()
    index_name = compute_digest([1, fingerprint, settings, texts])[:32]
    # Halved vectors distinguish the stored index from a recomputed one.
    np.save(f"index/{index_name}.npy", np.load(path) / 2)
    expected = [hit["score"] / 2 for hit in EXPECTED["search"]]
    assert_contains([hit["score"] for hit in search_index()], expected)


def test_copied_translation_recipe_trains_a_model(monkeypatch):
    options = "--data data/translator.jsonl --source fi --target en --out new --beams 1"
    monkeypatch.setattr(sys, "argv", ["recipe", *options.split(), "--set", "max_steps=2"])
    monkeypatch.setattr(process, "configure_process", lambda: None)
    with pytest.raises(SystemExit) as exit_info:
        runpy.run_path("translate_recipe.py", run_name="__main__")
    assert exit_info.value.code == 0
    assert Result.load("new").data["rows"] == Result.load("finished/translator").data["rows"]
