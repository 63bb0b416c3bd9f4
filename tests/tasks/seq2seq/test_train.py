"""Training an encoder-decoder: the recipe, the loss, resuming and distributed training."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pandas
import pytest
import sacrebleu
import transformers
from tiny_seq2seq import FAMILIES, generate_reference_texts, save_seq2seq
from training_support import assert_same_weights, get_table, patch_interrupt

import hfkit
from hfkit import InputError

RECIPE = Path(__file__).parents[3] / "recipes/translate.py"
TINY_SIZES = {"vocabulary": 200, "width": 32, "heads": 2, "encoder": 1, "decoder": 1}


@pytest.fixture(scope="module")
def corpus():
    return hfkit.load_pairs("sample")


def build_new_model(corpus):
    return runpy.run_path(str(RECIPE))["build_model"](corpus.texts, TINY_SIZES, 0)


def assert_validation_loss_equals_reference(result, directory, corpus):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(directory)
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    sources, targets = map(list, zip(*(pair.texts for pair in corpus.validation), strict=True))
    batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
    batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
    actual = get_table(result, "Learning curve").rows[-1][2]
    assert actual == pytest.approx(model(**batch).loss.item(), abs=1e-3)
    assert actual < 50  # a masked target token would have a loss of 10,000


def run_module(*arguments, cwd, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    return subprocess.run(
        [sys.executable, "-m", *map(str, arguments)], cwd=cwd, env=inherited | environment,
        capture_output=True, text=True, check=True,
    )  # fmt: skip


def read_report_lines(directory, name):
    return (directory / f"report/{name}.txt").read_text("utf-8").splitlines()


@pytest.fixture(scope="module")
def recipe_run(tmp_path_factory):
    """The run directory and the completed process of the recipe, launched offline."""
    root = tmp_path_factory.mktemp("recipe")
    process = run_module(
        "accelerate.commands.launch", RECIPE, "--json", "--epochs", 15, cwd=root,
        HF_HUB_OFFLINE="1", HF_DATASETS_CACHE=str(root),
        OMP_NUM_THREADS="1",  # another pytest worker is running
    )  # fmt: skip
    return root / "runs/translate-sample", process


def test_recipe_beats_copy_baseline_on_offline_sample(recipe_run):
    directory, process = recipe_run
    system, baseline = json.loads(process.stdout)["systems"]
    hypotheses, references = (read_report_lines(directory, n) for n in ("hypotheses", "references"))
    expected_chrf = sacrebleu.corpus_chrf(hypotheses, [references]).score
    assert "Finnish to English" in process.stderr
    assert baseline["name"] == "copy the source"
    assert system["metrics"]["chrf"]["value"] == pytest.approx(expected_chrf)
    assert expected_chrf > baseline["metrics"]["chrf"]["value"] + 10


def test_recipe_hypotheses_equal_transformers_generate(recipe_run):
    directory, _ = recipe_run
    expected = generate_reference_texts(directory, read_report_lines(directory, "sources"))
    assert read_report_lines(directory, "hypotheses") == expected


def test_recipe_model_runs_in_ctranslate2(recipe_run):
    directory, _ = recipe_run
    sources = read_report_lines(directory, "sources")
    actual = list(hfkit.translate(sources, directory, engine="ctranslate2", beams=1))
    assert actual == generate_reference_texts(directory, sources, num_beams=1)


def test_recipe_report_plots_cross_attention(recipe_run):
    assert "Cross-attention" in (recipe_run[0] / "report/index.html").read_text("utf-8")


def test_recipe_public_files_contain_no_user_text(recipe_run):
    directory, _ = recipe_run
    texts = read_report_lines(directory, "sources") + read_report_lines(directory, "references")
    for name in ("README.md", "result.json", "settings.json"):
        content = (directory / name).read_text("utf-8")
        assert not any(text in content for text in [*texts, "huomenta"])


def test_recipe_model_translates_sentence_by_sentence(recipe_run):
    sources = ["Hei! Missä olet?", "Hei!", "Missä olet?"]
    paragraph, *sentences = hfkit.translate(sources, recipe_run[0])
    assert paragraph == " ".join(sentences)


def test_recipe_model_rejects_other_source_language(recipe_run):
    with pytest.raises(InputError, match="translates Finnish to English"):
        hfkit.translate("Hello", recipe_run[0], source_lang="en")


@pytest.fixture
def thread_count_script(tmp_path):
    path = tmp_path / "threads.py"
    path.write_text(
        "import torch, joblib, hfkit.cli.process\nhfkit.cli.process.configure_process()\n"
        "print(torch.get_num_threads() == joblib.cpu_count(True), torch.get_num_threads())"
    )
    return path


def test_accelerate_launch_uses_all_cores(thread_count_script, tmp_path):
    process = run_module("accelerate.commands.launch", thread_count_script, cwd=tmp_path)
    assert process.stdout.startswith("True")


def test_accelerate_launch_respects_omp_num_threads(thread_count_script, tmp_path):
    process = run_module(
        "accelerate.commands.launch", thread_count_script, cwd=tmp_path, OMP_NUM_THREADS="1"
    )
    assert process.stdout.split()[1] == "1"


@pytest.mark.skipif(sys.platform != "linux", reason="binds gloo to the interface lo")
def test_two_processes_reach_single_process_weights(corpus, tmp_path):
    model = save_seq2seq("nllb", tmp_path / "model")
    overrides = ["optim=sgd", "learning_rate=0.05", "max_steps=9"]
    expected = hfkit.train_translator(
        corpus, model, out=tmp_path / "single", arguments=overrides, device="cpu"
    )
    launcher = (
        "torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port 29518"
    )
    options = f"--data sample --model {model} --device cpu --json --out distributed".split()
    options += [argument for override in overrides for argument in ("--set", override)]
    process = run_module(*launcher.split(), RECIPE, *options, cwd=tmp_path, GLOO_SOCKET_IFNAME="lo")
    actual_systems = json.loads(process.stdout)["systems"]
    for actual, system in zip(actual_systems, expected.systems, strict=True):
        assert [item["text"] for item in actual["items"]] == [item["text"] for item in system.items]
    assert_same_weights(tmp_path / "distributed", tmp_path / "single", atol=1e-5)


def test_resume_reaches_weights_of_uninterrupted_run(corpus, tmp_path, monkeypatch):
    def train_model(name, **options):
        options |= {"out": tmp_path / name, "epochs": 3, "arguments": {"eval_steps": 4}}
        return hfkit.train_translator(corpus, build_new_model(corpus), **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch_interrupt(patch, step=10)
        train_model("resumed")
    assert train_model("resumed", resume=True).metrics == train_model("uninterrupted").metrics
    assert_same_weights(tmp_path / "resumed", tmp_path / "uninterrupted")


@pytest.fixture(scope="module", params=FAMILIES)
def finetuned_run(request, corpus, tmp_path_factory):
    """The run directory and the result of a fine-tuned model of each architecture."""
    root = tmp_path_factory.mktemp(request.param)
    model, directory = save_seq2seq(request.param, root / "model"), root / "run"
    options = {"epochs": 1, "learning_rate": 3e-3, "beams": 2}
    return directory, hfkit.train_translator(corpus, model, out=directory, **options)


def test_finetuning_result_lists_baselines(finetuned_run):
    names = [system.name for system in finetuned_run[1].systems[1:]]
    assert names == ["before training", "copy the source"]


def test_finetuning_validation_loss_equals_transformers(finetuned_run, corpus):
    directory, result = finetuned_run
    assert_validation_loss_equals_reference(result, directory, corpus)


def test_translate_reproduces_test_hypotheses(finetuned_run):
    directory, result = finetuned_run
    items = result.items[:3]
    actual = list(hfkit.translate([item["source"] for item in items], directory, beams=2))
    assert actual == [item["text"] for item in items]


def test_train_translator_trains_t5_summarizer(tmp_path):
    rows = [
        (
            f"The town of {index} lakes opened a bridge. It took years. People came. " * 3,
            f"Town {index} opens a bridge.",
        )
        for index in range(12)
    ]
    corpus = hfkit.load_pairs(pandas.DataFrame(rows, columns=["article", "summary"]))
    result = hfkit.train_translator(
        corpus, "google-t5/t5-small", out=tmp_path, max_length=32, batch_size=4, epochs=1, beams=1
    )
    assert "rougeL" in result.metrics
    assert "prefix:summarize:" in result.systems[0].signature
    assert result.systems[2].name == "first 3 sentences"
    assert any(note.startswith("Truncated") and "training row" in note for note in result.notes)


@pytest.fixture(scope="module")
def scratch_run(corpus, tmp_path_factory):
    """The run directory and the result of a model trained from scratch."""
    directory, model = tmp_path_factory.mktemp("scratch"), build_new_model(corpus)
    return directory, hfkit.train_translator(corpus, model, out=directory, epochs=2)


def test_restricted_lm_head_loss_equals_transformers(scratch_run, corpus):
    directory, result = scratch_run
    assert_validation_loss_equals_reference(result, directory, corpus)


def test_scratch_model_can_be_finetuned_on_new_lowercase_targets(scratch_run, corpus, tmp_path):
    rows = [{"en": pair.texts[1], "fi": pair.texts[0].lower()} for pair in corpus.train]
    reversed_corpus = hfkit.load_pairs(rows)
    result = hfkit.train_translator(
        reversed_corpus, scratch_run[0], out=tmp_path, epochs=2, learning_rate=5e-3
    )
    assert_validation_loss_equals_reference(result, tmp_path, reversed_corpus)
    assert all(item["text"] == item["text"].lower() for item in result.items)
