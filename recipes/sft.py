"""Instruction-tune a language model, on one device or on many.

    python recipes/sft.py --data sample
    accelerate launch recipes/sft.py --data chats.jsonl --model LumiOpen/Viking-7B
    accelerate launch --config_file fsdp.yaml recipes/sft.py --data chats.jsonl --tune full

Copy this file and edit it: load_records() can filter or rewrite the data, and TRAINING_ARGUMENTS
takes any field of transformers' TrainingArguments.
"""

from typing import Any

import hfkit
from hfkit.cli import Destination, define_command, run
from hfkit.cli.finetune import OPTIONS

TRAINING_ARGUMENTS: list[str] = []  # such as "lr_scheduler_type=cosine"; --set overrides them
_OTHER_TASKS_KEYWORDS = (
    "task label_map problem teacher class_weights split retention_test negatives separate_encoders"
).split()


def load_records(data: str | None) -> Any:
    """Return the conversations: a path, a Hub id, a DataFrame or a Dataset."""
    return data


@define_command(
    hfkit.finetune,
    exclude=_OTHER_TASKS_KEYWORDS,
    **{name: option for name, option in OPTIONS.items() if name not in _OTHER_TASKS_KEYWORDS},
)
def main(destination: Destination, data: str | None, arguments: Any, **options: Any) -> None:
    """Train on the responses, and compare the model before and after on held-out rows."""
    arguments = [*TRAINING_ARGUMENTS, *(arguments or [])]
    destination.show(hfkit.finetune("sft", load_records(data), arguments=arguments, **options))


if __name__ == "__main__":
    run(main)
