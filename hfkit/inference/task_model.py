"""An encoder with a head for classification, named entity recognition or question answering."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
import transformers
from scipy.special import softmax

from hfkit import progress
from hfkit.engine.architectures import get_max_length
from hfkit.engine.backends.onnx_runtime import load_onnx_runner
from hfkit.engine.batching import Batch
from hfkit.engine.cls_pruning import can_pack, prune_last_layer_to_cls
from hfkit.engine.distributed import Launch, map_distributed
from hfkit.engine.encoder import compute_token_states
from hfkit.engine.loading.checkpoints import HEADS, get_architecture, is_export
from hfkit.engine.loading.models import LoadedModel, load_model
from hfkit.engine.packing import get_lengths
from hfkit.engine.precision import PER_TOKEN_BOUND, measure_precision
from hfkit.engine.runner import ModelRunner, build_runner
from hfkit.errors import InputError
from hfkit.options import ModelOptions

_GROUP_CHARACTERS = 200_000
_SAMPLE_WINDOW_COUNT = 16

Texts = tuple[str, ...]
Inputs = dict[str, Any]  # of one window: input_ids, and token_type_ids if the model has them
T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class TaskModel:
    runner: ModelRunner
    labels: list[str]
    max_length: int  # tokens
    training_info: dict[str, Any]  # what hfkit saved about its training, if hfkit trained it

    @property
    def tokenizer(self) -> Any:
        return self.runner.loaded.tokenizer


def load_with_head(model: Any, head: str, options: ModelOptions) -> LoadedModel:
    """Load a checkpoint or wrap a loaded model. `head` is the suffix of its AutoModelFor* class."""

    def get_auto_class(name: str, config: Any) -> Any:
        if config.architectures and head not in config.architectures[0]:
            raise InputError(
                f"{name} is a {config.architectures[0]}, not a classifier, NER or question "
                "answering model. Train one from it with: "
                f"hfkit finetune classify --model {name} --data FILE"
            )
        return getattr(transformers, f"AutoModelFor{head}")

    is_loaded = isinstance(model[0] if isinstance(model, tuple) else model, torch.nn.Module)
    # The config of a loaded model can still name the class that it was saved from.
    has_head = is_loaded and head in get_architecture(model)
    loaded = load_model(model, (lambda *_: None) if has_head else get_auto_class, options)
    if is_loaded and not has_head:
        raise InputError(f"Load {loaded.name} with AutoModelFor{head}.")
    return loaded


def load_task_model(model: Any, head: str, options: ModelOptions) -> TaskModel:
    """Load a model for inference, or start a new job on a TaskModel."""
    if isinstance(model, TaskModel):
        return replace(model, runner=model.runner.start_job(options))
    if is_export(model) and head in get_architecture(model):
        runner = load_onnx_runner(model, options)
    else:
        loaded = load_with_head(model, head, options)
        check_fast_tokenizer(loaded)
        runner = build_runner(loaded, False, options, pack=can_pack(loaded.model))
    config, tokenizer = runner.model.config, runner.loaded.tokenizer
    if config.pad_token_id is None:  # nothing is padded, but GPT-2 refuses a batch without it
        config.pad_token_id = -1
    if runner.packed and head == HEADS["classification"]:
        prune_last_layer_to_cls(runner.model)
    return TaskModel(
        runner,
        [str(config.id2label[index]) for index in range(config.num_labels)],
        min(get_max_length(runner.model, tokenizer), tokenizer.model_max_length),
        getattr(config, "hfkit", {}),
    )


def check_fast_tokenizer(loaded: LoadedModel) -> None:
    if not loaded.tokenizer.is_fast:
        raise InputError(f"{loaded.name} has no fast tokenizer, which sliding windows require.")


def map_rows(model: TaskModel, launch: Launch[Texts], rows: Iterable[Texts]) -> Iterator[Any]:
    """Yield the output of `launch` for each row, in order."""
    return map_distributed(launch, rows, model.runner.device, _GROUP_CHARACTERS)


def describe_windows(window_count: int) -> list[str]:
    """Return the warning template for a text that was split into `window_count` windows."""
    return (
        ["Scored {} in windows, because of the model's length limit."] if window_count > 1 else []
    )


def collect_with_progress(
    model: TaskModel, outputs: Iterable[T], count: int, description: str = "Testing"
) -> list[T]:
    """Return `outputs` as a list, showing a progress bar of `count` steps."""
    collected = []
    with progress.show_progress_bar(f"{description} {model.runner.loaded.name}", count) as advance:
        for output in outputs:
            collected.append(output)
            advance(1)
    return collected


def run_encoder(runner: ModelRunner, batch: Batch, token_types: Sequence[np.ndarray]) -> Any:
    """Run a batch. `token_types` has an entry for every sequence, or none."""
    inputs = {"token_type_ids": batch.scatter_per_token(token_types)} if token_types else {}
    return runner.run(batch.inputs | inputs)


def get_token_logits(output: Any) -> torch.Tensor:
    """Return the tag logits, or the start and end logits, as [batch, tokens, outputs]."""
    if "logits" in output:
        return output.logits.float()
    return torch.stack([output.start_logits, output.end_logits], -1).float()


def compute_token_logits(runner: ModelRunner, windows: Sequence[Inputs]) -> list[np.ndarray]:
    """Return the logits of each window, as [tokens, outputs]."""
    if not windows:
        return []
    if runner.precision.is_reduced:
        _measure_token_error(runner, windows)
    sequences = [np.asarray(window["input_ids"], np.int32) for window in windows]
    token_types = [window["token_type_ids"] for window in windows if "token_type_ids" in window]
    logits = compute_token_states(
        runner, sequences, lambda batch: get_token_logits(run_encoder(runner, batch, token_types))
    )
    return np.split(logits.cpu().numpy(), get_lengths(sequences).cumsum()[:-1])


def _measure_token_error(runner: ModelRunner, windows: Sequence[Inputs]) -> None:
    def compute_probabilities(sample: list[Inputs]) -> np.ndarray:
        logits = compute_token_logits(runner, sample)
        if not type(runner.model).__name__.endswith("ForQuestionAnswering"):
            return softmax(np.concatenate(logits), 1)
        # A row for each window's start distribution, and one for its end distribution.
        width = max(map(len, logits))
        rows = [softmax(column) for window in logits for column in window.T]
        return np.stack([np.pad(row, (0, width - len(row))) for row in rows])

    sample = list(windows[:: 1 + len(windows) // _SAMPLE_WINDOW_COUNT])
    measure_precision(runner.precision, partial(compute_probabilities, sample), PER_TOKEN_BOUND)
