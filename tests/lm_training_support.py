"""Data and a Trainer builder that the tests of language-model fine-tuning share."""

import random

import pandas

from hfkit.data.formats.tables import ReadOptions
from hfkit.data.labeled import ColumnOptions
from hfkit.engine.loading.checkpoints import resolve_checkpoint
from hfkit.options import ModelOptions
from hfkit.tasks.registry import TASKS
from hfkit.training.config import FinetuneConfig


def build_texts(count=40):
    rng = random.Random(0)
    words = ["Kissa", "istuu", "matolla", "mjölk", "ذهبت", "lunta"]
    return [" ".join(rng.choices(words, k=rng.randint(2, 7))) + f" {i}" for i in range(count)]


def build_instructions(count=40):
    """The responses differ in length, so a mean of micro-batch means differs from the true mean."""
    responses = [" ".join(["ja"] * (1 + index % 4)) for index in range(count)]
    return pandas.DataFrame({"prompt": build_texts(count), "response": responses})


def prepare_run(task, data, model, tune, options=None, max_length=None, **arguments):
    """Return the PreparedRun of `hfkit.finetune`, without training it."""
    options, spec = options or ModelOptions(precision="float32"), TASKS[task]
    splits = spec.load_splits(data, None, ColumnOptions([], [], {}), ReadOptions(), None, 0)
    model = resolve_checkpoint(model, options)
    arguments = {"seed": 0, **arguments}
    return spec.train(
        FinetuneConfig(task, splits, model, arguments, "fi", tune, max_length, None, options)
    )
