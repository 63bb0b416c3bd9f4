"""Data, models and assertions that the training tests share."""

import random

import pandas
import torch
import transformers
from safetensors.torch import load_file
from tiny import TEXTS, build_tiny_model, build_tiny_tokenizer

from hfkit.data.examples import Example
from hfkit.data.labeled import LabeledDataset
from hfkit.engine.loading.models import LoadedModel
from hfkit.tasks.classification.losses import build_classifier
from hfkit.training import trainer

PAIR_EXAMPLES = [
    Example((text, TEXTS[index // 2]), "abc"[index % 3], index) for index, text in enumerate(TEXTS)
]
PAIR_DATASET = LabeledDataset("", "", PAIR_EXAMPLES, [], [], [], "single-label", list("abc"), {})
# With these, a tiny encoder fits the rows of `build_learnable_rows`.
FINETUNE_OPTIONS = {"language": "fi", "learning_rate": 3e-3, "batch_size": 16, "epochs": 4}


def build_classifier_and_batch(model_type, data=PAIR_DATASET):
    """Return an unpatched classifier for `data`, and its training rows as one padded batch."""
    tokenizer = build_tiny_tokenizer(framed=True)
    base_model = build_tiny_model(model_type, transformers.AutoModel)
    model = build_classifier(LoadedModel(base_model, tokenizer, model_type), data)
    columns = map(list, zip(*(example.texts for example in data.train), strict=True))
    batch = tokenizer(
        *columns, padding=True, return_tensors="pt", return_token_type_ids=model_type == "bert"
    )
    return model.eval(), {**batch, "labels": torch.tensor(data.encode_targets(data.train))}


def build_learnable_rows():
    """Return 180 rows whose first word determines the label."""
    rng = random.Random(0)
    rows = [
        (f"{word} {word} " + "".join(rng.choices("aeiou ", k=rng.randint(6, 12))) + "x", label)
        for word, label in [("Kissa", "cat"), ("mjölk", "milk"), ("السوق", "shop")] * 60
    ]
    return pandas.DataFrame(rows, columns=["text", "label"])


def assert_same_weights(actual_directory, expected_directory, atol=0):
    actual = load_file(actual_directory / "model.safetensors")
    expected = load_file(expected_directory / "model.safetensors")
    torch.testing.assert_close(actual, expected, rtol=0, atol=atol)


def patch_interrupt(monkeypatch, step):
    """Make training raise KeyboardInterrupt after `step`."""

    def raise_interrupt(self, args, state, *_, **__):
        if state.global_step == step:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer.ProgressCallback, "on_step_end", raise_interrupt)


def get_table(result, title):
    return next(table for table in result.tables if table.title == title)
