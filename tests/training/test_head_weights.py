"""Fine-tuning keeps the pretrained hidden layers of a head."""

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file
from tiny import build_tiny_tokenizer, save_tiny_model

import hfkit

# One step at a negligible learning rate, so that the saved weights are the initial ones.
ARGUMENTS = {"max_steps": 1, "learning_rate": 1e-12}


def save_modernbert(directory, auto_class=transformers.AutoModelForMaskedLM):
    save_tiny_model("modernbert", directory, auto_class, cls_token_id=1, sep_token_id=2)
    return load_file(directory / "model.safetensors")


def assert_head_is_kept(run_directory, expected):
    actual = load_file(run_directory / "model.safetensors")
    for name in ("head.dense.weight", "head.norm.weight"):
        torch.testing.assert_close(actual[name], expected[name])


@pytest.mark.parametrize("task", ["sentiment", "ner", "qa"])
def test_finetune_keeps_head_of_checkpoint(tmp_path, task):
    expected = save_modernbert(tmp_path / "base")
    hfkit.finetune(task, "sample", tmp_path / "base", out=tmp_path / "run", arguments=ARGUMENTS)
    assert_head_is_kept(tmp_path / "run", expected)


def test_finetune_keeps_head_of_loaded_model(tmp_path):
    expected = save_modernbert(tmp_path / "base")
    model = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "base", use_kernels=False)
    pair = model, build_tiny_tokenizer(framed=True)
    hfkit.finetune("sentiment", "sample", pair, out=tmp_path / "run", arguments=ARGUMENTS)
    assert_head_is_kept(tmp_path / "run", expected)


def test_finetune_reinitializes_only_output_layer_of_pickled_classifier(tmp_path):
    base, run = tmp_path / "base", tmp_path / "run"
    expected = save_modernbert(base, transformers.AutoModelForSequenceClassification)
    torch.save(expected, base / "pytorch_model.bin")
    (base / "model.safetensors").unlink()
    hfkit.finetune("sentiment", "sample", base, out=run, arguments=ARGUMENTS, allow_pickle=True)
    assert_head_is_kept(run, expected)
    actual = load_file(run / "model.safetensors")
    assert not torch.allclose(actual["classifier.weight"], expected["classifier.weight"], atol=1e-3)


def test_finetune_keeps_head_of_adapter_base_model(tmp_path):
    base, adapter, run = tmp_path / "base", tmp_path / "adapter", tmp_path / "run"
    expected = save_modernbert(base)
    model = transformers.AutoModelForMaskedLM.from_pretrained(base, use_kernels=False)
    peft.get_peft_model(model, peft.LoraConfig(target_modules=["Wqkv"])).save_pretrained(adapter)
    hfkit.finetune("sentiment", "sample", adapter, out=run, arguments=ARGUMENTS)
    assert_head_is_kept(run, expected)
