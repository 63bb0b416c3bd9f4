"""Creating transformers' Trainer, and running it in a run directory."""

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device
from transformers import PrinterCallback, Trainer, TrainerCallback, set_seed

from hfkit import progress
from hfkit.engine.architectures import get_capabilities
from hfkit.engine.attention import PACKED
from hfkit.engine.attention.flash_varlen import supports_varlen
from hfkit.engine.dropout import FastDropout
from hfkit.engine.loading.hf_logging import suppress_hf_logging
from hfkit.errors import HfkitError, InputError, format_first_line
from hfkit.training import run_directory
from hfkit.training.checkpoint_recovery import recover_checkpoint
from hfkit.training.cuda_graphs import GraphedBackward
from hfkit.training.curves import build_learning_curves
from hfkit.training.loss_module import LossModule

_OVERHEAD_FACTOR = 1.1  # for the optimizer, validation and checkpoints, which are not timed


class TrainerMixin:
    """Adds CUDA graphs, fast CPU dropout, a custom sampler and save errors to any Trainer."""

    args: Any
    model: Any
    accelerator: Any
    sampler: Any = None
    graphed_backward: GraphedBackward | None = None

    def training_step(self, model: Any, inputs: Any, *args: Any) -> torch.Tensor:
        if self.graphed_backward and (loss := self.graphed_backward(inputs)) is not None:
            return loss
        *parts, last_part = _split_batch(self.model, inputs)
        run_pass, losses = super().training_step, []  # type: ignore[misc]
        for part in parts:
            with self.accelerator.no_sync(model):
                losses.append(run_pass(model, part, *args))
        return sum(losses, run_pass(model, last_part, *args))

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        with run_directory.convert_save_errors(Path(self.args.output_dir)):
            super()._save_checkpoint(*args, **kwargs)  # type: ignore[misc]

    def compute_loss(self, *args: Any, **kwargs: Any) -> Any:
        # A checkpointed layer reruns in the backward pass, where its dropout masks would differ.
        use_fast_dropout = self.args.device.type == "cpu" and not self.args.activation_checkpointing
        with FastDropout() if use_fast_dropout else nullcontext():
            return super().compute_loss(*args, **kwargs)  # type: ignore[misc]

    def _get_train_sampler(self, *args: Any) -> Any:
        return self.sampler or super()._get_train_sampler(*args)  # type: ignore[misc]


def _split_batch(model: Any, inputs: Any) -> list[Any]:
    return model.split_batch(inputs) if isinstance(model, LossModule) else [inputs]


class ResumeCallback(TrainerCallback):
    """Restores the state that Trainer's resume_from_checkpoint does not."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.best_model_checkpoint:  # which is stale if the run directory has moved
            best_path = Path(args.output_dir, Path(state.best_model_checkpoint).name)
            state.best_model_checkpoint = str(best_path)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if args.device.type == "mps":  # whose random state is not in a checkpoint
            torch.mps.manual_seed(args.seed + state.global_step)


class ProgressCallback(TrainerCallback):
    """Advances the progress bar, logs the metrics of each checkpoint, and stops on divergence."""

    def __init__(self, advance: Callable[[int], None]) -> None:
        self.advance = advance

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.advance(state.global_step)

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.advance(1)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if not math.isfinite(logs.get("grad_norm", 0)) and not args.fp16:
            raise HfkitError(
                f"Training diverged by step {state.global_step}. Lower --learning-rate."
            )

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        table = build_learning_curves(state.log_history)[0]
        last_row = zip(table.columns[1:], table.rows[-1][1:], strict=True) if table.rows else ()
        metrics = ", ".join(f"{name} {value}" for name, value in last_row)
        progress.log_info(f"Step {state.global_step:,} of {state.max_steps:,}: {metrics}")


def create_trainer(
    arguments: Any, trainer_class: Any = Trainer, sampler: Any = None, **trainer_kwargs: Any
) -> Trainer:
    """Instantiate `trainer_class` with TrainerMixin. `sampler` replaces its training sampler."""
    try:
        with suppress_hf_logging():
            bases = TrainerMixin, trainer_class
            subclass = type(trainer_class.__name__, bases, {"sampler": sampler})
            trainer = subclass(args=arguments, callbacks=[ResumeCallback()], **trainer_kwargs)
    except (RuntimeError, ImportError, ValueError) as error:  # a tracker that is not installed
        raise InputError(
            f"The training settings are not valid: {format_first_line(error)}."
        ) from error
    trainer.remove_callback(PrinterCallback)
    trainer.label_smoother = None  # the loss module applies it, together with the class weights
    trainer.graphed_backward = _build_graphed_backward(trainer)
    return trainer


def _compute_training_loss(trainer: Trainer, inputs: dict[str, Any]) -> torch.Tensor:
    with trainer.accelerator.autocast():
        return trainer.compute_loss(trainer.model.train(), inputs)


def _build_graphed_backward(trainer: Trainer) -> GraphedBackward | None:
    """Return None unless each step is one plain bfloat16 pass on one CUDA device."""
    args, model = trainer.args, trainer.model
    is_plain_step = (
        args.device.type == "cuda"
        and args.bf16
        and os.environ.get("HFKIT_CUDA_GRAPHS") != "0"
        and args.world_size == args.gradient_accumulation_steps == 1
        and not (args.activation_checkpointing or args.torch_compile or args.neftune_noise_alpha)
    )
    # A schedule-free optimizer needs the mode switch of Trainer's step.
    if not (is_plain_step and isinstance(model, LossModule)) or "schedule_free" in args.optim:
        return None
    if not (model.supports_cuda_graphs and get_capabilities(model.network).supports_cuda_graphs):
        return None
    is_packed = model.config._attn_implementation == PACKED
    if is_packed and not supports_varlen(model.config, args.device, torch.bfloat16):
        return None
    max_length = max(
        len(row.get(name, ()))
        for row in trainer.train_dataset
        for name in ("input_ids", "decoder_input_ids")
    )
    return GraphedBackward(model, partial(_compute_training_loss, trainer), max_length, is_packed)


def count_training_steps(trainer: Trainer) -> int:
    """Return the number of optimizer steps in the whole run."""
    return trainer.set_initial_training_values(trainer.args, trainer.get_train_dataloader())[-1]


def estimate_training_seconds(trainer: Trainer, row_lengths: Sequence[int]) -> float:
    """Extrapolate from a few passes over a typical batch, which leave the model unchanged."""
    batch_size = trainer.args.per_device_train_batch_size
    if trainer.sampler:  # which groups rows by length
        indices = np.argsort(np.abs(np.subtract(row_lengths, np.mean(row_lengths))))[:batch_size]
    else:
        ranks = (np.arange(batch_size) + 0.5) * len(row_lengths) / batch_size
        indices = np.argsort(row_lengths)[ranks.astype(int)]
    batch = trainer.data_collator([trainer.train_dataset[index] for index in indices.tolist()])
    batch, *other_parts = _split_batch(trainer.model, send_to_device(batch, trainer.args.device))
    durations: list[float] = []
    step_count = count_training_steps(trainer)
    while len(durations) < min(3, step_count / 30) and sum(durations) < 5:  # bounds the overhead
        start = time.perf_counter()
        loss = trainer.graphed_backward(dict(batch)) if trainer.graphed_backward else None
        if loss is None:
            loss = _compute_training_loss(trainer, dict(batch))
            loss.backward()
        loss.item()  # waits for a GPU
        durations.append(time.perf_counter() - start)
        trainer.model.zero_grad()
    pass_count = trainer.args.gradient_accumulation_steps * (1 + len(other_parts))
    return min(durations) * step_count * pass_count * _OVERHEAD_FACTOR


def run_trainer(trainer: Trainer, run: run_directory.RunDirectory) -> None:
    """Train, resuming from the last complete checkpoint of `run` if it has one."""
    trainer.args.output_dir = str(run.checkpoint_directory)
    with trainer.args.main_process_first(local=False):
        checkpoint = recover_checkpoint(run.checkpoint_directory, progress.get_world_size())
    if checkpoint:
        progress.log_info(f"Resuming from {checkpoint}")
    set_seed(trainer.args.seed)
    try:
        with (
            progress.show_progress_bar("Training", count_training_steps(trainer)) as advance,
            suppress_hf_logging(),
        ):
            trainer.add_callback(ProgressCallback(advance))
            trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
    except KeyboardInterrupt:
        progress.log_info(f"Stopped. To continue in {run.path}, repeat the command with --resume.")
        raise
    finally:
        trainer.graphed_backward = None  # frees the graphs' memory
