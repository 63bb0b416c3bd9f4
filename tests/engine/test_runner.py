"""Memory limits, devices and offloading."""

import json
import subprocess
import sys

import pytest
import torch
from engine_support import assert_reference_nll
from tiny import (
    TEXTS,
    build_tiny_model,
    build_tiny_tokenizer,
    load_reference_model,
    save_tiny_model,
)

import hfkit
from hfkit.engine.dispatch import dispatch_to_device
from hfkit.engine.linear.tiled import TiledLinear
from hfkit.engine.loading.models import LoadedModel
from hfkit.engine.memory import select_device
from hfkit.engine.runner import build_runner
from hfkit.options import ModelOptions

PEAK_MEMORY_SCRIPT = """
import re, sys, psutil, hfkit, hfkit.tasks.language_modeling.perplexity
from transformers import LlamaForCausalLM
limit = psutil.Process().memory_info().rss + 350_000_000
nll = hfkit.perplexity(sys.argv[2], sys.argv[1], max_memory=limit, device="cpu").items[0]["nll"]
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
print([nll, peak, limit])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_max_memory_holds_for_larger_weights_and_logits(tmp_path):
    sizes = {"vocab_size": 400_000, "hidden_size": 256, "max_position_embeddings": 1000}
    save_tiny_model("llama", tmp_path, dtype=torch.bfloat16, **sizes)  # 410 MB; logits 600 MB
    text = " ".join(TEXTS * 3)

    output = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_SCRIPT, tmp_path, text])

    nll, peak_bytes, limit_bytes = json.loads(output)
    assert peak_bytes < limit_bytes
    assert nll == pytest.approx(hfkit.perplexity(text, tmp_path).items[0]["nll"], rel=1e-6)


def test_insufficient_max_memory_is_rejected(tiny_lm):
    with pytest.raises(hfkit.InputError, match="--max-memory"):
        hfkit.perplexity("a", tiny_lm, max_memory="100MB", device="cpu")


def test_dispatch_to_device_offloads_layers_without_changing_outputs():
    model = build_tiny_model("llama")
    loaded = LoadedModel(model, build_tiny_tokenizer(), "tiny")
    runner = build_runner(loaded, True, ModelOptions(device="cpu"))
    runner.workspace.cache_weights = False

    dispatch_to_device(runner.model, runner.workspace, available_bytes=300_000)

    modules = runner.model.named_modules()
    layers = {name: module for name, module in modules if isinstance(module, TiledLinear)}
    assert {layer.stored.device.type for layer in layers.values()} == {"cpu", "meta"}
    assert_reference_nll(hfkit.perplexity(TEXTS, runner), model)
    for name, layer in layers.items():  # T5 reads `weight` directly
        assert torch.equal(layer.weight, model.get_submodule(name).weight)
    assert not next(iter(layers.values())).prefetched


def test_runner_scores_correctly_after_generating(tiny_lm):
    runner = hfkit.load_lm(tiny_lm)

    assert hfkit.generate("Kissa", runner, length=5) == hfkit.generate("Kissa", tiny_lm, length=5)
    assert_reference_nll(hfkit.perplexity(TEXTS, runner), load_reference_model(tiny_lm)[0])


def test_build_runner_accepts_a_model_that_the_caller_offloaded():
    from accelerate import cpu_offload

    offloaded_model = cpu_offload(build_tiny_model("llama"), torch.device("cpu"))

    result = hfkit.perplexity(TEXTS, (offloaded_model, build_tiny_tokenizer()))

    assert_reference_nll(result, build_tiny_model("llama"))


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_accelerator_matches_reference(device, tiny_lm):
    if select_device(None).type != device:
        pytest.skip(f"no {device} device")

    result = hfkit.perplexity(TEXTS, tiny_lm)

    assert_reference_nll(result, load_reference_model(tiny_lm)[0], rel=1e-4)


def test_float16_is_close_to_reference_and_recorded_in_signature(tiny_lm):
    result = hfkit.perplexity(TEXTS, tiny_lm, precision="float16")

    assert "precision:float16" in result.systems[0].signature
    assert_reference_nll(result, load_reference_model(tiny_lm)[0], rel=1e-3)
