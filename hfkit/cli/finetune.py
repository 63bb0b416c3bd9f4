"""hfkit finetune"""

from dataclasses import replace
from typing import Any

import hfkit
from hfkit.cli import Destination, define_command
from hfkit.cli.options import RANDOM_LIMIT, SHARED_OPTIONS, TEXT_COLUMNS
from hfkit.options import Option
from hfkit.tasks.registry import TASKS, list_task_names

_TASK_NAMES = list_task_names("train")
_TASK_HELP = "; ".join(f"{name}: {TASKS[name].description}" for name in _TASK_NAMES) + "."
OPTIONS: dict[str, Any] = {
    "task": Option(_TASK_HELP, metavar="|".join(_TASK_NAMES), is_argument=True),
    "model": Option("The pretrained model. Default: by language."),
    "text": replace(TEXT_COLUMNS, help="The text column; twice for pairs. For sft, the prompt."),
    "label": replace(
        SHARED_OPTIONS["label"],
        help="The label column; repeatable for binary columns. For sft, the response.",
    ),
    "problem": Option("single-label, multi-label or regression. Inferred."),
    "teacher": Option("A trained classifier to distill."),
    "tune": Option(
        "full, head, top:N or lora[:RANK]. Default: full; for lm and sft, by the model's size.",
        metavar="METHOD",
    ),
    "merge": Option(
        "lm, sft: save a whole model, not a LoRA adapter. Default: if the model is small.",
        bool,
        flags="--merge/--no-merge",
    ),
    "split": Option("lm: split a text file into lines, paragraphs or none.", metavar="UNIT"),
    "retention_test": Option("lm: a second test corpus, which measures forgetting."),
    "class_weights": Option(
        "Weight rare classes more. Inferred.", bool, flags="--class-weights/--no-class-weights"
    ),
    "negatives": Option("retriever: mined hard negatives for each pair. Default: 1.", int),
    "separate_encoders": Option("retriever: train a query encoder and a passage encoder.", bool),
    "limit": RANDOM_LIMIT,
}


@define_command(hfkit.finetune, **OPTIONS)
def main(destination: Destination, **arguments: Any) -> None:
    """Fine-tune a pretrained model.

    Audits the data, trains, and evaluates the model against baselines, with confidence intervals.
    """
    destination.show(hfkit.finetune(**arguments))
