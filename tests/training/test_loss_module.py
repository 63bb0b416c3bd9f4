"""The patched loss module against the unpatched classifier on the same padded batch."""

import copy
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode
from training_support import PAIR_DATASET, PAIR_EXAMPLES, build_classifier_and_batch
from transformers.pytorch_utils import Conv1D

from hfkit.engine.attention import PACKED
from hfkit.engine.linear import matmul
from hfkit.tasks.classification.losses import SequenceClassificationLoss
from hfkit.training.tuning import FULL_TUNING, TuningMethod

ONEDNN_LINEAR = "mkldnn::_linear_pointwise"


class OperatorCounter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.counts[operator.name()] += 1
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize(
    "model_type", ["distilbert", "bert", "roberta", "xlm-roberta", "gpt2", "electra"]
)
def test_onednn_loss_and_gradients_equal_padded_batch(model_type, monkeypatch):
    monkeypatch.setattr(matmul, "AVX512", True)
    has_onednn = matmul.has_onednn_linear(torch.float32)  # False on ARM
    reference, batch = build_classifier_and_batch(model_type)
    token_ids = np.unique(batch["input_ids"])
    module = SequenceClassificationLoss(
        copy.deepcopy(reference), PAIR_DATASET, None, FULL_TUNING, token_ids
    ).eval()

    with OperatorCounter() as forward_pass:
        actual_loss = module(**batch)["loss"]
    with OperatorCounter() as backward_pass:
        actual_loss.backward()

    if has_onednn:
        layer_count = sum(isinstance(m, torch.nn.Linear | Conv1D) for m in reference.modules())
        assert forward_pass.counts[ONEDNN_LINEAR] == layer_count
        assert backward_pass.counts[ONEDNN_LINEAR] == 2 * layer_count  # for inputs and weights
    is_packed = module.config._attn_implementation == PACKED
    assert is_packed == (model_type not in ("gpt2", "electra"))
    expected_loss = reference(**batch).loss
    torch.testing.assert_close(actual_loss, expected_loss)
    expected_loss.backward()
    embeddings = reference.get_input_embeddings().weight
    for name, parameter in reference.named_parameters():
        expected = parameter.grad[token_ids] if parameter is embeddings else parameter.grad
        actual = module.network.get_parameter(name).grad
        torch.testing.assert_close(actual, expected, atol=1e-6, rtol=1e-4)


@pytest.fixture(scope="module", params=["bert", "gpt2"])
def model_type(request):
    return request.param


@pytest.fixture(scope="module", params=["full", "head", "top:1", "lora:2"])
def tune(request):
    return request.param


@pytest.fixture(scope="module")
def exported_regressor(model_type, tune, tmp_path_factory):
    """The initial model, the reloaded export after one step, the batch and the trained logits."""
    examples = [replace(example, label=100.0 + example.line) for example in PAIR_EXAMPLES]
    data = replace(PAIR_DATASET, problem="regression", classes=[], train=examples)
    initial, batch = build_classifier_and_batch(model_type, data)
    module = SequenceClassificationLoss(
        copy.deepcopy(initial), data, None, TuningMethod.parse(tune), np.unique(batch["input_ids"])
    )
    module.eval()(**batch)["loss"].backward()
    torch.optim.Adam(module.parameters(), 1e-2).step()
    logits, directory = module(**batch)["logits"], tmp_path_factory.mktemp("export")
    module.export().save_pretrained(directory)
    reloaded = transformers.AutoModelForSequenceClassification.from_pretrained(directory)
    return initial, reloaded, batch, logits


def test_export_preserves_trained_logits(exported_regressor):
    _, reloaded, batch, expected = exported_regressor
    torch.testing.assert_close(reloaded(**batch).logits, expected, atol=1e-3, rtol=1e-4)


def test_tuning_updates_only_selected_layers(exported_regressor, tune):
    initial, trained = (model.base_model.state_dict() for model in exported_regressor[:2])
    updated = [name for name, tensor in trained.items() if not torch.equal(tensor, initial[name])]
    layer_indices = {part for name in updated for part in name.split(".") if part.isdigit()}
    assert layer_indices == {"head": set(), "top:1": {"1"}}.get(tune, {"0", "1"})
    assert any("wte" in name or "word_embeddings" in name for name in updated) == (tune == "full")
