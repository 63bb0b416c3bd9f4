"""The CUDA branches on the meta device, which has shapes and dtypes but no values.

An operation that mixes devices, or that would wait for a value, fails.
"""

import numpy as np
import pytest
import torch
import transformers
from architecture_cases import MASKED
from tiny import build_tiny_model
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hfkit.engine import batching, frozen_layers, layers, runner
from hfkit.engine.architectures import ARCHITECTURES
from hfkit.engine.decoding.continuous import ContinuousBatch
from hfkit.engine.decoding.sampling import Request
from hfkit.engine.linear import tiled
from hfkit.engine.lm_head import score_targets
from hfkit.engine.loading.models import LoadedModel
from hfkit.options import ModelOptions
from hfkit.training import language_model
from hfkit.training.tuning import add_lora_adapters

META, aten = torch.device("meta"), torch.ops.aten
SEQUENCES = [np.arange(start, start + 9, dtype=np.int32) for start in (5, 20, 40)]
# The router of a mixture of experts reads values.
PACKED_MODEL_TYPES = [
    model_type
    for model_type, architecture in ARCHITECTURES.items()
    if architecture.supports_packing and model_type not in ("mixtral", "qwen3_moe")
]


class OperatorRecorder(TorchDispatchMode):
    """Records the dtypes of each operator's first argument. Only a copy may mix devices."""

    def __init__(self):
        super().__init__()
        self.dtypes = {}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x) and x.dim()]
        assert function is aten.copy_.default or len({x.device for x in tensors}) <= 1, function
        self.dtypes.setdefault(function, set()).update(x.dtype for x in tensors[:1])
        return function(*args, **kwargs or {})


@pytest.fixture
def build_meta_runner(monkeypatch):
    def supports_varlen(config, device, dtype):
        return dtype != torch.float32 and not getattr(config, "attn_logit_softcapping", None)

    monkeypatch.setattr(torch.Tensor, "is_cuda", property(lambda x: x.is_meta), raising=False)
    monkeypatch.setattr(runner, "select_device", lambda name: META)
    monkeypatch.setattr(runner, "get_available_device_memory", lambda device: 10**10)
    monkeypatch.setattr(runner, "get_fast_dtypes", lambda device: ("float16",))  # as on a T4
    monkeypatch.setattr(batching, "supports_varlen", supports_varlen)
    return lambda model, precision: runner.build_runner(
        LoadedModel(model, None, "tiny"), model.can_generate(), ModelOptions(precision=precision)
    )


def record_scoring(model_runner):
    [(_, build_batch)] = batching._plan_packed_batches(model_runner, SEQUENCES, 1000)
    with torch.no_grad(), OperatorRecorder() as recorder:
        batch = build_batch()
        nll, top_ids = score_targets.__wrapped__(
            model_runner, batch.inputs, np.array([1, 1, 12]), np.array([5, 6, 7]), 2
        )
    assert (nll.device, nll.dtype, nll.shape, top_ids.shape) == (META, torch.float32, (3,), (3, 2))
    return recorder.dtypes


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("model_type", PACKED_MODEL_TYPES)
def test_score_targets_stays_on_the_device(model_type, precision, build_meta_runner):
    head = "MaskedLM" if model_type in MASKED else "CausalLM"
    auto_class = getattr(transformers, f"AutoModelFor{head}")

    record_scoring(build_meta_runner(build_tiny_model(model_type, auto_class), precision))


class LogitRecorder:
    """A sampler that reads no value: it appends token 5, and records the logits' metadata."""

    def __init__(self):
        self.logit_types = set()

    def append_tokens(self, model_runner, requests, logits):
        self.logit_types.add((logits.device, logits.dtype))
        for request in requests:
            request.tokens.append(5)
            request.finish_reason = "length" if len(request.tokens) == 3 else None


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("model_type", ["llama", "gpt2", "gemma2"])
def test_continuous_batching_stays_on_the_device(model_type, precision, build_meta_runner):
    model_runner = build_meta_runner(build_tiny_model(model_type), precision)
    requests = [Request(index, ids, 3) for index, ids in enumerate(SEQUENCES)]
    sampler = LogitRecorder()

    with OperatorRecorder():
        finished = list(ContinuousBatch(model_runner, requests, sampler).iter_finished())

    assert (finished, sampler.logit_types) == (requests, {(META, torch.float32)})


@pytest.mark.parametrize("uses_lora", [False, True])
def test_language_model_loss_stays_on_the_device(uses_lora, monkeypatch):
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)  # which rejects meta
    model = layers.clone_with_shared_weights(build_tiny_model("llama")).requires_grad_(True)
    if uses_lora:
        add_lora_adapters(model, 2)
        for weight in frozen_layers.fuse_lora_layers(model, None):
            weight.data = weight.data.bfloat16()
    loss_module = language_model.LanguageModelLoss(model, True, 1000).to(META).train()
    rows = language_model.HostRows([{"input_ids": ids, "labels": ids} for ids in SEQUENCES])

    with OperatorRecorder():
        loss_module(rows, torch.empty(0, device=META))["loss"].backward()

    gradients = [parameter.grad for parameter in model.parameters() if parameter.requires_grad]
    assert {(grad.device, grad.dtype) for grad in gradients} == {(META, torch.float32)}


def test_flash_attention_gets_half_inputs_from_a_model_with_hooks(build_meta_runner):
    model = build_tiny_model("llama")
    model.model.layers[0].register_forward_hook(lambda *_: None)

    dtypes = record_scoring(build_meta_runner(model, "float16"))

    assert dtypes[aten._flash_attention_forward.default] == {torch.float16}


@pytest.mark.parametrize(("precision", "is_half"), [("float16", True), ("bfloat16", False)])
def test_lm_head_uses_only_native_half_dtypes(precision, is_half, build_meta_runner):
    dtypes = record_scoring(build_meta_runner(build_tiny_model("llama"), precision))

    assert (aten.mm.dtype in dtypes) == is_half


@pytest.mark.parametrize("is_large", [False, True])
def test_dispatch_to_device_copies_tied_weights_once(is_large, build_meta_runner, monkeypatch):
    monkeypatch.setattr(layers, "_MIN_LARGE_TENSOR_SIZE", 1 if is_large else 1 << 30)
    model = build_tiny_model("gpt2").to(torch.float16 if is_large else torch.float32)

    clone = build_meta_runner(model, "float32").model

    embedding = clone.get_input_embeddings()
    matrix = embedding.stored_matrix if is_large else embedding.weight
    assert matrix.untyped_storage() is clone.lm_head.stored.untyped_storage()


def test_offloaded_lm_head_is_copied_in_tiles(monkeypatch):
    monkeypatch.setattr(tiled, "_GPU_TILE_SIZE", 64 * 8)
    workspace = tiled.Workspace(META, False, None)
    head = tiled.TiledLinear(torch.nn.Linear(8, 1000), workspace, reducible=False)

    logits = head(torch.empty(2, 8, device=META))

    assert logits.shape == (2, 1000)
    assert len(workspace.state.tile_buffers[torch.float32]) == 64 * 8
