"""`hfkit finetune lm` and `sft` from the data to the saved model."""

import copy
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas
import peft
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from lm_training_support import build_instructions, build_texts, prepare_run
from safetensors.torch import load_file
from tiny import (
    TEXTS,
    build_tiny_model,
    build_tiny_tokenizer,
    compute_reference_nll,
    compute_reference_text_nll,
    save_tiny_model,
)
from training_support import get_table, patch_interrupt

import hfkit
from hfkit.data.examples import Example
from hfkit.data.formats.tables import ReadOptions
from hfkit.data.labeled import ColumnOptions
from hfkit.errors import InputError
from hfkit.tasks.language_modeling.finetuning.data import load_conversations
from hfkit.tasks.language_modeling.finetuning.pretraining import _build_causal_rows

RECIPE = Path(__file__).parents[3] / "recipes/sft.py"
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
OPTIONS = {"language": "fi", "learning_rate": 1e-2, "batch_size": 8, "epochs": 2}


@pytest.fixture(scope="module")
def half_lm(tmp_path_factory):
    return save_tiny_model("llama", tmp_path_factory.mktemp("half"), dtype=torch.bfloat16)


def load_plain(directory):
    return transformers.AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float32)


def launch_recipe(process_count, data, model, output_directory, flags):
    """Run recipes/sft.py with OPTIONS, in processes that communicate on the loopback interface."""
    launcher = "-m torch.distributed.run --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    launcher += " --local-addr 127.0.0.1 --nproc-per-node"
    command = [sys.executable, *launcher.split(), str(process_count), RECIPE, *flags.split()]
    command += ["--language", "fi", "--lr", "1e-2", "--epochs", "2"]
    command += ["--data", data, "--model", model, "--out", output_directory]
    interfaces = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), LOOPBACK)
    subprocess.run(command, check=True, env=os.environ | interfaces)


def compute_total_nll(model):
    tokenizer = build_tiny_tokenizer()
    return sum(compute_reference_text_nll(model, tokenizer, text).sum() for text in TEXTS)


@pytest.mark.parametrize(("tune", "merge"), [("auto", None), ("lora", None), ("lora:4", False)])
def test_saved_model_is_the_tested_one(half_lm, tmp_path, tune, merge):
    result = hfkit.finetune(
        "lm", build_texts(), half_lm, test=TEXTS, retention_test=["a b", "c d e"], tune=tune,
        merge=merge, out=tmp_path, **OPTIONS,
    )  # fmt: skip
    for system, directory in zip(result.systems, (tmp_path, half_lm), strict=True):
        expected = hfkit.perplexity(TEXTS, directory).metrics
        assert system.metrics == {key: expected[key] for key in ("perplexity", "bits_per_byte")}
        total_nll = sum(item["nll"] for item in system.items)
        assert total_nll == pytest.approx(compute_total_nll(load_plain(directory)), rel=1e-5)
    assert result.comparisons[0].difference < 0
    before = hfkit.perplexity(["a b", "c d e"], half_lm).metrics["bits_per_byte"].value
    assert get_table(result, "Forgetting on the retention texts").rows[1][1] == round(before, 3)
    [weights_file] = tmp_path.glob("*.safetensors")
    assert weights_file.stem == ("adapter_model" if merge is False else "model")
    assert {tensor.dtype for tensor in load_file(weights_file).values()} == {torch.float32}
    public_files = [path for path in tmp_path.iterdir() if path.suffix in (".json", ".md")]
    leaks = [path.name for path in public_files if str(half_lm) in path.read_text()]
    assert leaks == ["adapter_config.json"] * (merge is False)


def test_merged_model_equals_the_adapter_which_can_train_further(half_lm, tmp_path):
    options = OPTIONS | {"tune": "lora", "test": TEXTS}
    merged, adapter = (
        hfkit.finetune("lm", build_texts(), half_lm, merge=m, out=tmp_path / str(m), **options)
        for m in (True, False)
    )
    perplexity = adapter.metrics["perplexity"].value
    assert merged.metrics["perplexity"].value == pytest.approx(perplexity, rel=1e-4)
    options |= {"merge": False, "learning_rate": 1e-9, "epochs": 1}
    hfkit.finetune("lm", build_texts(), tmp_path / "False", out=tmp_path / "next", **options)
    model = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "next", dtype=torch.float32)
    expected = sum(item["nll"] for item in adapter.items)
    assert compute_total_nll(model) == pytest.approx(expected, rel=1e-4)


def test_merging_leaves_the_callers_model_unchanged(tmp_path):
    model = build_tiny_model("falcon")  # whose linear layers are subclasses, and are not patched
    state, pair = copy.deepcopy(model.state_dict()), (model, build_tiny_tokenizer())
    hfkit.finetune("lm", build_texts(), pair, tune="lora", out=tmp_path, **OPTIONS | {"epochs": 1})
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


def test_encoder_trains_the_masked_objective(tmp_path):
    base = save_tiny_model("bert", tmp_path / "base", transformers.AutoModelForMaskedLM)
    result = hfkit.finetune("lm", build_texts(), base, out=tmp_path / "run", **OPTIONS)
    assert result.comparisons[1].metric == "pseudo_bits_per_byte"
    assert result.comparisons[1].difference < 0
    hfkit.finetune("classify", "sample", tmp_path / "run", dry_run=True)
    with pytest.raises(InputError, match="is an encoder"):
        hfkit.finetune("sft", "sample", base, dry_run=True)


@given(st.text("ab ä", min_size=1, max_size=60), st.integers(2, 9), st.sampled_from([1, None]))
def test_windows_label_each_token_once(text, max_length, bos_token_id):
    tokenizer = build_tiny_tokenizer()
    rows = _build_causal_rows(tokenizer, bos_token_id, max_length, [Example((text,), 0.0, 1)])
    labels = [label for row in rows for label in row["labels"] if label >= 0]
    assert labels == [*tokenizer(text).input_ids, 2][bos_token_id is None :]
    assert all(len(row["labels"]) == len(row["input_ids"]) <= max_length for row in rows)


def test_tuned_base_model_ends_its_turn_in_plain_transformers(tmp_path):
    tokenizer = copy.deepcopy(build_tiny_tokenizer(adds_bos=True))
    tokenizer.pad_token = tokenizer.eos_token
    model = build_tiny_model("llama", pad_token_id=2)
    model.generation_config.temperature = 0.9  # invalid without do_sample, yet often published
    state = copy.deepcopy(model.state_dict())
    data = build_instructions().assign(response="Kissa")
    result = hfkit.finetune(
        "sft", data, (model, tokenizer), test=data[:2], out=tmp_path, **OPTIONS | {"epochs": 8}
    )
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert tokenizer.chat_template is None
    assert get_table(result, "Sample completions").rows[0][2] == "Kissa"

    model, tokenizer = load_plain(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path)
    messages = [{"role": "user", "content": data.prompt[0]}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
    ids = model.generate(torch.tensor([prompt]), max_new_tokens=20)[0].tolist()
    assert tokenizer.decode(ids[len(prompt) :]) == " Kissa</s>"
    expected_nll = compute_reference_nll(model, ids)[len(prompt) - 1 :].sum()
    assert result.items[0]["nll"] == pytest.approx(expected_nll, abs=1e-3)


def test_rows_without_a_supervised_token_are_counted_and_skipped(tiny_lm):
    data = pandas.concat(
        [build_instructions(), build_instructions(20).assign(prompt=lambda d: "x" * 99 + d.prompt)]
    )
    prepared = prepare_run("sft", data, tiny_lm, "full", max_length=99)
    long_count = sum(e.texts[0].startswith("x") for e in prepared.spec.data.train)
    assert any(note.startswith(f"Skipped {long_count} training rows") for note in prepared.notes)
    assert all(row["labels"][-1] == 2 for row in prepared.trainer.train_dataset)
    with pytest.raises(InputError, match="No response starts within 16 tokens"):
        prepare_run("sft", data, tiny_lm, "full", max_length=16)


@pytest.mark.parametrize("task", ["lm", "sft"])
def test_dry_run_on_the_sample(hfkit_cli, tiny_lm, tmp_path, task):
    options = "--data", "sample", "--model", tiny_lm, "--out", tmp_path / "run", "--dry-run"
    cli_result = hfkit_cli("finetune", task, *options)
    assert cli_result.exit_code == 0, cli_result.stderr
    assert "Tokens per training row" in cli_result.out
    assert "of memory" in cli_result.stderr and "takes about" in cli_result.stderr
    assert task == "lm" or ("Assistant:[ " in cli_result.out and "</s>]" in cli_result.out)
    assert not (tmp_path / "run").exists()


def test_accumulation_resuming_and_two_processes_give_the_plain_run(half_lm, tmp_path, monkeypatch):
    build_instructions(45).to_csv(data := tmp_path / "data.csv", index=False)
    options = OPTIONS | {"tune": "lora", "merge": False, "arguments": {"eval_steps": 3}}
    expected = hfkit.finetune("sft", data, half_lm, out=tmp_path / "plain", **options)

    arguments = {"eval_steps": 3, "gradient_accumulation_steps": 4}
    overrides = {"batch_size": 2, "arguments": arguments}
    hfkit.finetune("sft", data, half_lm, out=tmp_path / "accumulated", **options | overrides)

    with monkeypatch.context() as context, pytest.raises(KeyboardInterrupt):
        patch_interrupt(context, 5)
        hfkit.finetune("sft", data, half_lm, out=tmp_path / "resumed", **options)
    checkpoint = load_file(tmp_path / "resumed/checkpoints/checkpoint-3/model.safetensors")
    assert all(".lora_" in name for name in checkpoint)
    hfkit.finetune("sft", data, half_lm, out=tmp_path / "resumed", resume=True, **options)

    flags = "--batch-size 4 --tune lora --no-merge --device cpu --set eval_steps=3"
    launch_recipe(2, data, half_lm, tmp_path / "distributed", flags)

    expected_weights = load_file(tmp_path / "plain/adapter_model.safetensors")
    for name in ("accumulated", "resumed", "distributed"):
        weights = load_file(tmp_path / name / "adapter_model.safetensors")
        torch.testing.assert_close(
            weights, expected_weights, rtol=0, atol=2e-4 * (name != "resumed")
        )
        result = hfkit.Result.load(tmp_path / name / "result.json")
        assert result.metrics["loss"].value == pytest.approx(expected.metrics["loss"].value, 1e-4)
        curves = (get_table(r, "Learning curve").rows[0] for r in (result, expected))
        assert next(curves) == pytest.approx(next(curves), abs=2e-3)


def test_model_loaded_in_4_bits_trains_as_loaded(half_lm, tmp_path):
    pytest.importorskip("bitsandbytes")
    quantization = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        half_lm, quantization_config=quantization, device_map="cpu"
    )
    before = hfkit.perplexity(TEXTS, model).metrics["perplexity"]
    result = hfkit.finetune("lm", build_texts(), model, test=TEXTS, out=tmp_path, **OPTIONS)
    assert result.metrics["perplexity"].value < before.value
    assert result.systems[1].metrics["perplexity"] == before
    assert json.loads((tmp_path / "adapter_config.json").read_text())["peft_type"] == "LORA"
    with pytest.raises(InputError, match="the model is quantized"):
        hfkit.finetune("lm", build_texts(), model, merge=True, dry_run=True)


@pytest.mark.parametrize(
    ("name", "row_count"),
    [
        ("alpaca_en_demo.json", 200),
        ("kto_en_demo.json.gz", 150),
        ("glaive_toolcall_en_demo.json.gz", 300),
    ],
)
def test_published_records_are_read(data, name, row_count):
    splits = load_conversations(
        data / "instructions" / name, None, ColumnOptions([], [], {}), ReadOptions(), None, 0
    )
    assert sum(map(len, splits.splits.values())) == row_count
    assert not any(splits.find_leaks("test"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("tune", ["full", "lora"])
def test_fsdp_on_cuda_gives_the_plain_run(half_lm, tmp_path, tune):
    build_instructions(45).to_csv(data := tmp_path / "data.csv", index=False)
    options = OPTIONS | {"tune": tune, "precision": "float32"}
    expected = hfkit.finetune("sft", data, half_lm, out=tmp_path / "plain", **options)
    process_count = min(2, torch.cuda.device_count())
    flags = f"--tune {tune} --precision float32 --set fsdp=true --batch-size {8 // process_count}"
    launch_recipe(process_count, data, half_lm, tmp_path / "sharded", flags)
    result = hfkit.Result.load(tmp_path / "sharded/result.json")
    assert result.metrics["loss"].value == pytest.approx(expected.metrics["loss"].value, 1e-3)


def test_undesirable_responses_are_skipped_with_named_columns():
    data = build_instructions().assign(label=[True, False] * 20)
    columns = ColumnOptions(["prompt"], ["response"], {})
    splits = load_conversations(data, None, columns, ReadOptions(), None, 0)
    assert sum(map(len, splits.splits.values())) == 20
