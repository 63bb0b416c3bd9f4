"""No load path requests kernel code from the Hub without trust_remote_code."""

import copy
import subprocess
import sys

import pytest
import torch
import transformers
from engine_support import record_kernel_requests, update_json
from tiny import build_tiny_model, save_tiny_model

import hfkit
from hfkit.engine.loading.hub_kernels import remove_hub_kernels
from hfkit.engine.loading.models import copy_for_training


@pytest.fixture
def kernel_requests(monkeypatch):
    return record_kernel_requests(monkeypatch)


def test_transformers_requests_kernels_by_default(tiny_lm, kernel_requests):
    transformers.AutoModel.from_pretrained(tiny_lm).train()
    assert len(kernel_requests) == 2


@pytest.mark.parametrize("trust_remote_code", [False, True])
@pytest.mark.parametrize("architecture", ["llama", "mamba"])
def test_inference_requests_no_kernels(tmp_path, kernel_requests, architecture, trust_remote_code):
    model = save_tiny_model(architecture, tmp_path)
    hfkit.generate("a", model, length=2, trust_remote_code=trust_remote_code)
    hfkit.embed("a", model, trust_remote_code=trust_remote_code)
    assert kernel_requests == []


def test_finetuning_requests_no_kernels(tmp_path, kernel_requests):
    model = save_tiny_model("bert", tmp_path / "base", transformers.AutoModel)
    hfkit.finetune("sentiment", "sample", model, out=tmp_path / "run", arguments={"max_steps": 1})
    assert kernel_requests == []


@pytest.mark.parametrize(
    "fields",
    [
        {"attn_implementation": "kernels-community/flash-attn2"},
        {"attn_implementation": "flash_attention_2"},
        {"experts_implementation": "sonicmoe"},
    ],
)
def test_a_kernel_named_in_the_config_is_ignored(tmp_path, kernel_requests, fields):
    expected = hfkit.perplexity("Kissa istuu", save_tiny_model("mixtral", tmp_path)).items
    update_json(tmp_path / "config.json", **fields)
    assert hfkit.perplexity("Kissa istuu", tmp_path).items == expected
    assert kernel_requests == []


def test_a_constructor_cannot_request_a_kernel(tmp_path, kernel_requests, monkeypatch):
    save_tiny_model("rwkv", tmp_path)
    for check in ("is_ninja_available", "is_torch_cuda_available"):
        monkeypatch.setattr(f"transformers.models.rwkv.modeling_rwkv.{check}", lambda: True)
    hfkit.load_lm(tmp_path)
    assert kernel_requests == []
    transformers.AutoModel.from_pretrained(tmp_path, use_kernels=False)
    assert "kernels-community/rwkv" in kernel_requests


def test_importing_an_architecture_requests_no_kernels(tmp_path):
    script = (
        "import sys, hfkit, kernels\n"
        "kernels.get_kernel = lambda name, **_: print(name)\n"
        "hfkit.load_lm(sys.argv[1])"
    )
    command = [sys.executable, "-c", script, save_tiny_model("gpt_neo", tmp_path)]
    assert subprocess.check_output(command) == b""


def test_kernel_only_quantization_requires_trust(tmp_path):
    update_json(
        save_tiny_model("llama", tmp_path) / "config.json",
        quantization_config={"quant_method": "eetq"},
    )
    with pytest.raises(hfkit.InputError, match="--trust-remote-code"):
        hfkit.load_lm(tmp_path)


def test_copy_for_training_drops_the_callers_attention_kernel(kernel_requests):
    model = build_tiny_model("llama")
    model.config._attn_implementation = "kernels-community/flash-attn2"
    copied = copy_for_training(type(model), model.config, model.state_dict()).train()
    assert copied(torch.tensor([[5, 6]])).logits.isfinite().all()
    assert kernel_requests == []


def test_remove_hub_kernels_prevents_requests_on_mode_changes(tiny_lm, kernel_requests):
    original = transformers.AutoModel.from_pretrained(tiny_lm)
    copied = remove_hub_kernels(copy.deepcopy(original))
    kernel_requests.clear()
    copied.train().eval()
    assert kernel_requests == []
    assert original.use_kernels


def test_inference_on_a_model_in_training_mode_requests_no_kernels(tiny_lm, monkeypatch):
    mapping_flags = []  # whether each call could resolve kernels from the Hub

    def record_kernelize(model, mode=None, kernel_config=None, device_map=None):
        mapping_flags.append(kernel_config is None or kernel_config.inherit_mapping)
        model._use_kernels = True

    monkeypatch.setattr("transformers.modeling_utils.kernelize", record_kernelize)
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_lm).train()
    mapping_flags.clear()
    hfkit.perplexity("Kissa istuu", model)
    assert not any(mapping_flags)
    assert model.use_kernels
