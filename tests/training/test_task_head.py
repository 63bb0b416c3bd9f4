"""A new task head on a pretrained encoder."""

import torch
import transformers
from tiny import save_tiny_model
from tiny_runs import finetune_encoder


def test_seed_determines_a_pooler_that_the_checkpoint_lacks(tmp_path):
    model = save_tiny_model("bert", tmp_path / "model", transformers.AutoModelForMaskedLM)
    weights = []

    for index in range(2):
        torch.manual_seed(100 + index)
        finetune_encoder("sentiment", "sample", tmp_path / str(index), model)
        weights.append((tmp_path / str(index) / "model.safetensors").read_bytes())

    assert weights[0] == weights[1]
