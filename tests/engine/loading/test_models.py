"""Loading local checkpoints: mixed dtypes, pickles, custom code and truncated files."""

import pytest
import torch
from engine_support import assert_reference_nll, update_json
from safetensors.torch import load_file, save_file
from tiny import TEXTS, build_tiny_model, load_reference_model, save_tiny_model

import hfkit


def test_float32_tensors_in_a_bfloat16_checkpoint_are_not_rounded(tmp_path):
    path = save_tiny_model("llama", tmp_path) / "model.safetensors"
    tensors = {
        name: tensor if "norm" in name else tensor.bfloat16()
        for name, tensor in load_file(path).items()
    }
    save_file(tensors, tmp_path / "mixed", {"format": "pt"})
    (tmp_path / "mixed").replace(path)

    result = hfkit.perplexity(TEXTS, tmp_path)

    assert_reference_nll(result, load_reference_model(tmp_path)[0], rel=1e-6)


def test_pickled_weights_require_allow_pickle(tmp_path):
    (save_tiny_model("llama", tmp_path) / "model.safetensors").unlink()
    model = build_tiny_model("llama")
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")

    with pytest.raises(hfkit.InputError, match="--allow-pickle"):
        hfkit.perplexity(TEXTS, tmp_path)
    assert_reference_nll(hfkit.perplexity(TEXTS, tmp_path, allow_pickle=True), model)


def test_custom_code_requires_trust_remote_code(tmp_path):
    auto_map = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    save_tiny_model("llama", tmp_path)
    update_json(tmp_path / "config.json", model_type="custom_llama", auto_map=auto_map)
    (tmp_path / "custom.py").write_text(
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        "class Config(LlamaConfig):\n    model_type = 'custom_llama'\n"
        "class Model(LlamaForCausalLM):\n    config_class = Config\n"
    )

    with pytest.raises(hfkit.InputError, match="--trust-remote-code"):
        hfkit.perplexity(TEXTS, tmp_path)
    result = hfkit.perplexity(TEXTS, tmp_path, trust_remote_code=True)
    assert_reference_nll(result, build_tiny_model("llama"))


def test_truncated_safetensors_file_is_reported(tmp_path):
    path = save_tiny_model("llama", tmp_path) / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])

    with pytest.raises(hfkit.HfkitError, match=r"model\.safetensors is corrupt or truncated"):
        hfkit.perplexity("a", tmp_path)
