"""A training step with static shapes has the loss and gradients of the plain padded step."""

import contextvars
import copy

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tiny import build_tiny_model
from tiny_seq2seq import SIZES
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hfkit.data.labeled import LabeledDataset
from hfkit.engine import training_patches
from hfkit.engine.architectures import ARCHITECTURES, get_capabilities
from hfkit.engine.attention.flash_varlen import VarlenAttention
from hfkit.engine.attention.sdpa_blocks import build_block_attention
from hfkit.engine.packing import pack_row
from hfkit.tasks.classification.losses import SequenceClassificationLoss
from hfkit.tasks.ner.train import TokenClassificationLoss
from hfkit.tasks.qa.train import QaLoss
from hfkit.training.cuda_graphs import GraphedBackward, round_up_to_bucket
from hfkit.training.next_token import NextTokenLoss
from hfkit.training.tuning import TuningMethod

ENCODERS = ["bert", "distilbert", "roberta", "xlm-roberta"]
SEQ2SEQ = ["t5", "marian", "bart", "mbart", "pegasus"]
CASES = [
    *((model_type, "classification") for model_type in ENCODERS),
    ("bert", "ner"),
    ("bert", "qa"),
    *((model_type, "seq2seq") for model_type in SEQ2SEQ),
]
requires_ampere = pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.get_device_capability()[0] < 8,
    reason="needs a CUDA device with bfloat16",
)


def build_loss_module(model_type, task):
    """Return hfkit's loss module, and the same loss over a model with stock attention."""
    full = TuningMethod.parse("full")
    data = LabeledDataset("", "", [], [], [], [], "single-label", ["a", "b"], {})
    head, wrap_model = {
        "classification": (
            "SequenceClassification",
            lambda m: SequenceClassificationLoss(m, data, None, full),
        ),
        "ner": ("TokenClassification", lambda m: TokenClassificationLoss(m, 10, full, None, 0.1)),
        "qa": ("QuestionAnswering", lambda m: QaLoss(m, full, None, 0)),
        "seq2seq": ("Seq2SeqLM", lambda m: NextTokenLoss(m, 10, 0.1)),
    }[task]
    sizes = (
        SIZES | {"max_position_embeddings": 64} if task == "seq2seq" and model_type != "t5" else {}
    )
    model = build_tiny_model(model_type, getattr(transformers, f"AutoModelFor{head}"), **sizes)
    model.set_attn_implementation("sdpa")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training_patches, "can_pack", lambda model: False)
        reference = wrap_model(copy.deepcopy(model))
    return wrap_model(model).eval(), reference.eval()


def build_batch(task, lengths, device):
    generator = torch.Generator().manual_seed(sum(lengths))
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    input_ids = torch.randint(4, 100, mask.shape, generator=generator) * mask
    batch = {"input_ids": input_ids, "attention_mask": mask.long()}
    if task == "seq2seq":
        batch["decoder_input_ids"] = input_ids[:, 2:]
    batch["labels"] = {
        "classification": input_ids[:, 0] % 2,
        "ner": (input_ids % 4).masked_fill(~mask, -100),
        "qa": input_ids[:, :2] % 3,
        "seq2seq": (input_ids + 1).masked_fill(~mask, -100)[:, 2:],
    }[task]
    return {name: tensor.to(device) for name, tensor in batch.items()}


def flatten_gradients(module):
    return torch.cat([p.grad.flatten() for p in module.parameters() if p.grad is not None])


def test_every_graphed_architecture_is_tested():
    graphed = {
        model_type
        for model_type, architecture in ARCHITECTURES.items()
        if architecture.supports_cuda_graphs
    }
    assert graphed == {*ENCODERS, *SEQ2SEQ}


@given(st.integers(1, 100_000))
def test_round_up_to_bucket_pads_by_at_most_one_step(size):
    bucket = round_up_to_bucket(size, 128)
    assert (
        size
        <= bucket
        < size + min(training_patches.get_bucket_step(bucket, 128), max(128, size / 8))
    )


@pytest.mark.parametrize(("model_type", "task"), CASES[:6])
def test_static_packing_equals_the_padded_batch(model_type, task, monkeypatch):
    """On a CPU, block attention takes the offsets that the CUDA kernel would get."""

    def attend_in_blocks(self, *inputs):
        row = pack_row(self.offsets.diff().long().numpy())
        assert row.lengths.max() <= self.max_length
        return build_block_attention(row, False, torch.device("cpu")).attend(*inputs)

    monkeypatch.setattr(VarlenAttention, "attend", attend_in_blocks)
    module, reference = build_loss_module(model_type, task)
    batch = build_batch(task, [9, 4, 13], "cpu")

    token = training_patches.STATIC_ROW_SIZE.set(128)
    module(**batch)["loss"].backward()
    training_patches.STATIC_ROW_SIZE.reset(token)

    reference(**batch)["loss"].backward()
    actual, expected = flatten_gradients(module), flatten_gradients(reference)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)


@requires_ampere
@pytest.mark.parametrize(("model_type", "task"), CASES)
def test_graph_replay_equals_the_padded_batch(model_type, task):
    module, reference = (module.cuda() for module in build_loss_module(model_type, task))

    def compute_loss(inputs):
        with torch.autocast("cuda", torch.float16):  # precise enough to show a wrong mask
            return module(**inputs)["loss"]

    graphed_backward = GraphedBackward(module, compute_loss, 60, task != "seq2seq")
    for lengths in ([9, 4, 13], [60, 50, 59], [5, 11, 6]):
        batch = build_batch(task, lengths, "cuda")
        module.zero_grad()
        reference.zero_grad()

        loss = graphed_backward(batch)

        expected_loss = reference(**batch)["loss"]
        expected_loss.backward()
        assert loss.item() == pytest.approx(expected_loss.item(), rel=5e-3)
        actual, expected = flatten_gradients(module), flatten_gradients(reference)
        assert (actual - expected).norm() < 0.05 * expected.norm()
    assert len(graphed_backward.steps) == 2


@requires_ampere
def test_dropout_follows_the_seed_whenever_a_graph_is_captured():
    module = build_loss_module("bert", "classification")[0].cuda().train()
    compute_loss = torch.autocast("cuda", torch.bfloat16)(lambda inputs: module(**inputs)["loss"])
    graphed_backward = GraphedBackward(module, compute_loss, 60, True)
    batch, runs = build_batch("classification", [9, 4, 13], "cuda"), []

    for _ in range(2):  # only the first run captures
        torch.manual_seed(0)
        runs.append([graphed_backward(batch).item() for _ in range(4)])

    assert runs[0] == runs[1]
    assert len(set(runs[0])) > 2


class RejectHostTensors(TorchDispatchMode):
    """Fails on what a graph cannot capture: a copy from the host, or a read of a device value.

    The meta device stands in for CUDA, and itself fails on a shape that depends on values.
    """

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        outputs = function(*args, **kwargs or {})
        tensors = [x for x in tree_leaves((args, kwargs, outputs)) if torch.is_tensor(x)]
        assert len({tensor.device for tensor in tensors}) <= 1, function
        return outputs


@pytest.mark.parametrize(("model_type", "task"), CASES)
def test_static_step_uses_no_host_tensor(model_type, task, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    module = build_loss_module(model_type, task)[0].to("meta").train()
    batch = build_batch(task, [9, 4, 13], "meta")
    context = contextvars.copy_context()
    context.run(training_patches.STATIC_ROW_SIZE.set, 128)

    with RejectHostTensors():
        context.run(module, **batch)["loss"].backward()

    assert flatten_gradients(module).is_meta


@pytest.mark.parametrize("name", ["encoder_layerdrop", "decoder_layerdrop"])
def test_layerdrop_disables_graphs(name):
    model = build_tiny_model("bart", transformers.AutoModelForSeq2SeqLM, **SIZES | {name: 0.1})

    assert not get_capabilities(model).supports_cuda_graphs
