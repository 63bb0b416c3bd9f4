"""The part of a training job that continued pretraining and instruction tuning share."""

import copy
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import transformers

from hfkit.engine.architectures import get_max_positions
from hfkit.engine.loading.checkpoints import find_checkpoint
from hfkit.engine.loading.tokenizers import get_tokenizer_settings
from hfkit.engine.precision import DTYPES
from hfkit.engine.runner import ModelRunner
from hfkit.errors import InputError
from hfkit.inference.language_models import load_language_model
from hfkit.results import Result, Table, describe_data
from hfkit.tasks.language_modeling.finetuning.model import TrainableModel, load_trainable_model
from hfkit.training import language_model
from hfkit.training.arguments import TrainingDefaults, get_training_precision
from hfkit.training.audit import AuditOptions
from hfkit.training.config import FinetuneConfig
from hfkit.training.memory_plan import plan_memory, release_free_memory, release_parameters
from hfkit.training.model_card import ModelCardUsage
from hfkit.training.next_token import EVAL_METRIC_NAMES, LengthSampler, compute_token_metrics
from hfkit.training.run_directory import RunDirectory
from hfkit.training.sharding import GatherWeightsCallback, clone_for_sharding, uses_fsdp
from hfkit.training.spec import (
    DEFAULT_MAX_LENGTH,
    PreparedRun,
    Row,
    TrainerComponents,
    TrainingSpec,
    build_trainer,
)

BASE_SYSTEM_NAME = "before training"
# A step has about 1% of the tokens, within these bounds: small data gains from many small steps.
_MIN_STEP_TOKENS, _MAX_STEP_TOKENS, _TARGET_STEP_COUNT = 512, 16_384, 100
_TYPICAL_WEIGHT_SCALE = 0.02
_LORA_RATE_FACTOR = 4

# Calls a function with the runner of the saved model and then of the base, and returns both values.
CompareModels = Callable[[Callable[[ModelRunner], Any]], list[Any]]


def load_model(config: FinetuneConfig) -> tuple[TrainableModel, int]:
    """Return the model, with its own tokenizer, and the maximum length of a training row."""
    transformers.set_seed(config.seed)  # for the adapters
    model = load_trainable_model(config)
    model.loaded = replace(model.loaded, tokenizer=copy.deepcopy(model.loaded.tokenizer))
    if model.network.can_generate():
        _drop_invalid_generation_settings(model.network)
    limit = get_max_positions(model.network) or 1 << 30
    max_length = min(limit, DEFAULT_MAX_LENGTH) if config.max_length is None else config.max_length
    if not 16 <= max_length <= limit:
        raise InputError(f"--max-length must be from 16 to {limit} for {model.loaded.name}.")
    return model, max_length


def _drop_invalid_generation_settings(network: Any) -> None:
    """Saving rejects some published configs, such as a temperature without do_sample."""
    try:
        network.generation_config.validate(strict=True)
    except ValueError:
        names = "bos_token_id", "eos_token_id", "pad_token_id"
        token_ids = {name: getattr(network.generation_config, name) for name in names}
        valid_ids = {name: value for name, value in token_ids.items() if value != -1}
        network.generation_config = transformers.GenerationConfig(**valid_ids)


def build_language_model_trainer(
    config: FinetuneConfig,
    model: TrainableModel,
    max_length: int,
    train_rows: list[Row],
    validation_rows: list[Row],
    *,
    relative_rate: float,
    evaluate: Callable[[CompareModels], Result],
    audit: AuditOptions,
    usage: ModelCardUsage,
    mask_rows: Callable[[Sequence[Row], LengthSampler], Any] | None = None,
    notes: Sequence[str] = (),
    figures: Sequence[Any] = (),
) -> PreparedRun:
    """Call `build_trainer` for rows of `LanguageModelLoss`.

    `relative_rate` is the default learning rate of full tuning, over the RMS of the weights.
    `mask_rows` makes the objective masked: it returns a dataset with new masks in each epoch.
    """
    network, tokenizer = model.network, model.loaded.tokenizer
    lengths = [len(row["input_ids"]) for row in train_rows]
    all_rows = train_rows + validation_rows
    vocab_size = network.config.get_text_config().vocab_size
    if max(max(row["input_ids"].max(), row["labels"].max()) for row in all_rows) >= vocab_size:
        raise InputError(f"The tokenizer of {model.loaded.name} does not match its weights.")
    notes = [*notes, model.note]

    def build_components(arguments: Any) -> TrainerComponents:
        if arguments.label_smoothing_factor:
            raise InputError(f"label_smoothing_factor does not apply to the task {config.task}.")
        longest_row = max(len(row["input_ids"]) for row in all_rows)
        loss_module = _build_loss_module(
            config, model, arguments, mask_rows is None, lengths, longest_row, notes
        )
        rows_per_step = arguments.train_batch_size * arguments.world_size
        rows_per_step *= arguments.gradient_accumulation_steps
        sampler = LengthSampler(train_rows, rows_per_step, arguments.seed, group_by_length=False)
        trainer_kwargs = {
            "model": loss_module,
            "sampler": None if "train_sampling_strategy" in config.arguments else sampler,
            "train_dataset": mask_rows(train_rows, sampler) if mask_rows else train_rows,
            "eval_dataset": validation_rows or None,
            "data_collator": language_model.collate_on_host,
            "compute_metrics": compute_token_metrics,
        }
        return TrainerComponents(trainer_kwargs, model.save)

    def evaluate_run(run: RunDirectory) -> Result:
        model.release()
        release_parameters(prepared.trainer.model)  # a sharded copy, under FSDP
        prepared.trainer.optimizer.param_groups.clear()
        prepared.trainer.optimizer.state.clear()
        return evaluate(lambda function: _compare_models(config, model, run, function))

    retention = getattr(config.data, "retention", None)
    audit_tokenizer = copy.copy(tokenizer)  # the saved one keeps the model's context length
    audit_tokenizer.model_max_length = max_length
    spec = TrainingSpec(
        task="perplexity",
        data=replace(config.data, validation=config.data.validation if validation_rows else []),
        tokenizer=audit_tokenizer,
        row_lengths=lengths,
        defaults=_get_defaults(model, lengths, relative_rate),
        eval_metric_names=EVAL_METRIC_NAMES,
        build_components=build_components,
        evaluate_model=evaluate_run,
        settings={
            "task": config.task,
            "language": config.language,
            "model": model.loaded.model_info,
            "tune": model.tune,
            "max_length": max_length,
            "merge": config.task_options.get("merge"),
            "retention": retention and describe_data("", retention.texts)["fingerprint"],
            **get_tokenizer_settings(tokenizer),
        },
        audit=audit,
        usage=usage if model.merge else _to_adapter_usage(usage),
        notes=notes,
        figures=list(figures),
    )
    prepared = build_trainer(spec, config.arguments, config.options)
    if prepared.trainer.is_fsdp_enabled:
        prepared.trainer.add_callback(GatherWeightsCallback(network))
    return replace(prepared, audit_tables=[*prepared.audit_tables, _build_length_table(train_rows)])


def _get_defaults(
    model: TrainableModel, lengths: list[int], relative_rate: float
) -> TrainingDefaults:
    step_tokens = np.clip(sum(lengths) / _TARGET_STEP_COUNT, _MIN_STEP_TOKENS, _MAX_STEP_TOKENS)
    batch_size = min(len(lengths), step_tokens / np.mean(lengths))
    learning_rate = relative_rate * _measure_weight_scale(model.network)
    learning_rate *= _LORA_RATE_FACTOR if model.peft_model else 1
    return TrainingDefaults(
        batch_size=1 << max(0, round(np.log2(batch_size))),  # which processes can divide evenly
        epochs=1,
        learning_rate=float(f"{learning_rate:.1g}"),
        evaluation_count=3,
        min_steps=20,
        max_epochs=3,
    )


def _measure_weight_scale(network: Any) -> float:
    """Return the median RMS of the weight matrices, which differs tenfold between models.

    Adam's step does not depend on it, so the learning rate must.
    """
    matrices = [
        parameter.detach()[:8].float()
        for name, parameter in network.named_parameters()
        if parameter.dim() == 2 and parameter.is_floating_point() and "lora_" not in name
    ]
    if not matrices or getattr(network, "is_quantized", False):
        return _TYPICAL_WEIGHT_SCALE
    return float(np.median([matrix.square().mean().sqrt().item() for matrix in matrices]))


def _build_loss_module(
    config: FinetuneConfig,
    model: TrainableModel,
    arguments: Any,
    causal: bool,
    lengths: list[int],
    longest_row: int,
    notes: list[str],
) -> language_model.LanguageModelLoss:
    """Plan the memory, append the plan to `notes`, and put the weights in their dtypes."""
    network, dtype = model.network, DTYPES[get_training_precision(arguments)]
    is_sharded, batch_size = uses_fsdp(arguments), arguments.train_batch_size
    frozen_weights = model.patch_frozen_layers()
    plan = plan_memory(
        network, frozen_weights, arguments.device, dtype, config.options.max_memory,
        max_length=longest_row, step_tokens=sum(sorted(lengths)[-batch_size:]),
        is_mapped=bool(model.loaded.files.tensors), is_packed=language_model.can_pack(network),
        has_chunked_loss=language_model.can_chunk_loss(network),
        shard_count=arguments.world_size if is_sharded else 1,
    )  # fmt: skip
    notes.append(plan.describe())
    model.patch_frozen_layers(plan.is_streamed)
    device = torch.device("cpu") if is_sharded else arguments.device
    model.cast_weights(
        frozen_weights, dtype if plan.cache_weights else None, plan.is_streamed, device
    )
    loss_module = language_model.LanguageModelLoss(
        clone_for_sharding(network) if is_sharded else network, causal,
        sys.maxsize if is_sharded else plan.token_budget,
        model.loaded.files if plan.is_streamed else None,
    )  # fmt: skip
    loss_module.saves_frozen_weights = is_sharded
    if plan.use_checkpointing or arguments.activation_checkpointing:
        arguments.activation_checkpointing = True
        loss_module.activation_checkpointing_enable()  # before the time estimate
    return loss_module


def _compare_models(
    config: FinetuneConfig, model: TrainableModel, run: RunDirectory, function: Callable[..., Any]
) -> list[Any]:
    """Only one of the two models is in memory at a time."""

    def call_with_model(source: Any) -> Any:
        release_free_memory()
        return function(load_language_model(source, None, config.options))

    saved: Any
    if model.merge or not model.loaded.caller_owned:
        saved = find_checkpoint(run.path, config.options)
    else:  # the base may be quantized, or not be stored anywhere
        saved = model.load_saved_adapter(run.path), model.loaded.tokenizer
    return [call_with_model(saved), call_with_model(config.model)]


def _to_adapter_usage(usage: ModelCardUsage) -> ModelCardUsage:
    comment = "# With peft installed, this loads the base model and applies the adapter.\n"
    return replace(usage, code=comment + usage.code, library_name="peft")


def _build_length_table(rows: list[Row]) -> Table:
    counts = {
        "input": [len(row["input_ids"]) for row in rows],
        "supervised": [int((row["labels"] >= 0).sum()) for row in rows],
    }
    table_rows = [
        [name, *map(int, np.percentile(values, [0, 50, 90, 100])), sum(values)]
        for name, values in counts.items()
    ]
    return Table(
        "Tokens per training row", ["", "min", "median", "90%", "max", "total"], table_rows
    )
