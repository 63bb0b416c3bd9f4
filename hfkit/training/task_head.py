"""Fine-tuning a pretrained encoder with a task head: the part that such tasks have in common."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
import transformers
from transformers.modeling_utils import load_state_dict

from hfkit.data.labeled import LabeledDataset, compute_text_fingerprint
from hfkit.engine.encoder import load_encoder_model
from hfkit.engine.loading.checkpoints import Checkpoint
from hfkit.engine.loading.hf_logging import suppress_hf_logging
from hfkit.engine.loading.hub_kernels import block_hub_kernels, select_builtin_implementations
from hfkit.engine.loading.models import LoadedModel, copy_for_training
from hfkit.engine.loading.tokenizers import get_tokenizer_settings
from hfkit.errors import InputError
from hfkit.training.arguments import get_trainable_token_ids
from hfkit.training.config import FinetuneConfig
from hfkit.training.loss_module import LossModule
from hfkit.training.spec import (
    PreparedRun,
    Row,
    TrainerComponents,
    TrainingSpec,
    build_trainer,
    build_training_tokenizer,
    save_pretrained,
)


def load_pretrained(config: FinetuneConfig, loaded: LoadedModel | None = None) -> LoadedModel:
    """Return `loaded`, by default the encoder of `config`, with its training tokenizer."""
    transformers.set_seed(config.arguments.get("seed", 0))  # loading initializes a missing pooler
    loaded = loaded or load_encoder_model(config.model, config.options)
    return replace(loaded, tokenizer=build_training_tokenizer(loaded, config.max_length))


def build_task_model(
    loaded: LoadedModel,
    head_name: str,
    data: LabeledDataset,
    labels: list[str],
    source: Any = None,
    **metadata: Any,
) -> Any:
    """Return an fp32 copy of the base model with a new head. `metadata` goes into `config.hfkit`.

    `head_name` is the suffix of the Auto class, such as TokenClassification. If `source`, from
    which `loaded` came, is a Checkpoint, the head's pretrained hidden layers are read from it.
    """
    config = copy.deepcopy(loaded.model.config)
    model_classes = getattr(transformers, f"AutoModelFor{head_name}")._model_mapping
    if type(config) not in model_classes or config.is_encoder_decoder:
        raise InputError(
            f"{loaded.name} cannot be fine-tuned with a {head_name} head. "
            "Choose an encoder such as BERT."
        )
    config.id2label = dict(enumerate(labels))
    config.label2id = {label: index for index, label in config.id2label.items()}
    # `evaluate` recognizes the training file by these, whichever splits were created from it.
    unions = data.train, data.train + data.validation, data.train + data.validation + data.test
    fingerprints = list(map(compute_text_fingerprint, unions))
    config.hfkit = {"label_map": data.label_map, "seen": fingerprints, **metadata}
    if config.pad_token_id is None:
        config.pad_token_id = loaded.tokenizer.pad_token_id
    model_class, base_model = model_classes[type(config)], loaded.model.base_model
    weights = {
        f"{model_class.base_model_prefix}.{name}": tensor
        for name, tensor in base_model.state_dict().items()
    }
    if isinstance(source, Checkpoint) and source.base:  # an adapter, loaded with any head it has
        source = source.base if base_model is loaded.model else None
    head_source = source if isinstance(source, Checkpoint) else loaded.model
    weights |= _load_head_weights(model_class, config, head_source)
    return copy_for_training(model_class, config, weights)


def build_task_head_trainer(
    config: FinetuneConfig,
    loaded: LoadedModel,
    train_rows: Sequence[Row],
    validation_rows: Sequence[Row],
    *,
    build_loss_module: Callable[[np.ndarray | None, float], LossModule],
    compute_metrics: Callable[[np.ndarray], dict[str, float]],
    eval_metric_names: list[str],
    collator_class: Any = transformers.DataCollatorWithPadding,
    settings: dict[str, Any] | None = None,
    **spec_fields: Any,
) -> PreparedRun:
    """Call `build_trainer` for a task head. `spec_fields` are the other fields of TrainingSpec.

    `build_loss_module` takes the trainable token ids and the label smoothing factor.
    `compute_metrics` takes the logits of `validation_rows`, and returns `eval_metric_names`.
    `settings` are added to those that all task heads record.
    """
    tokenizer = loaded.tokenizer

    def build_components(arguments: Any) -> TrainerComponents:
        # A model that cannot skip its padding embeds the padding token too.
        sequences = (row["input_ids"] for row in chain(train_rows, validation_rows))
        token_ids = get_trainable_token_ids(arguments, chain([[tokenizer.pad_token_id]], sequences))
        loss_module = build_loss_module(token_ids, arguments.label_smoothing_factor)
        trainer_kwargs = {
            "model": loss_module,
            "train_dataset": train_rows,
            "eval_dataset": validation_rows or None,
            "data_collator": collator_class(tokenizer),
            "compute_metrics": lambda output: compute_metrics(output.predictions),
        }
        return TrainerComponents(
            trainer_kwargs, partial(save_pretrained, loss_module.export, tokenizer)
        )

    spec = TrainingSpec(
        data=config.data,
        tokenizer=tokenizer,
        row_lengths=[len(row["input_ids"]) for row in train_rows],
        eval_metric_names=[*eval_metric_names, "loss"],
        build_components=build_components,
        settings={
            "task": config.task,
            "problem": config.data.problem,
            "classes": config.data.classes,
            "language": config.language,
            "model": loaded.model_info,
            "tune": config.tune,
            "max_length": tokenizer.model_max_length,
            **get_tokenizer_settings(tokenizer),
            **(settings or {}),
        },
        **spec_fields,
    )
    return build_trainer(spec, config.arguments, config.options)


def _load_head_weights(model_class: Any, config: Any, source: Any) -> dict[str, torch.Tensor]:
    """Return the weights of `source`, a Checkpoint or a model, for the head of `model_class`.

    ModernBERT's masked-LM head and its task heads share `head.dense` and `head.norm`. A layer whose
    shape depends on the label count is excluded, because its outputs mean other labels.
    """
    shapes = _get_head_shapes(model_class, config, config.num_labels)
    other_shapes = _get_head_shapes(model_class, config, config.num_labels + 1)
    names = {name for name, shape in shapes.items() if other_shapes.get(name) == shape}
    if not names:
        return {}
    shards: Iterable[dict[str, torch.Tensor]]
    if isinstance(source, Checkpoint):
        shards = (load_state_dict(str(path)) for path in source.weights)
    else:
        shards = [source.state_dict()]
    return {
        name: shard[name]
        for shard in shards
        for name in names & shard.keys()
        if shard[name].shape == shapes[name]
    }


def _get_head_shapes(model_class: Any, config: Any, label_count: int) -> dict[str, torch.Size]:
    config = copy.deepcopy(config)
    config.num_labels = label_count
    select_builtin_implementations(config)
    # The forked generator keeps the initial weights of the new layers independent of this call.
    with (
        suppress_hf_logging(),
        block_hub_kernels(),
        torch.device("meta"),
        torch.random.fork_rng(devices=[]),
    ):
        weights = model_class(config).state_dict()
    prefix = f"{model_class.base_model_prefix}."
    return {name: weight.shape for name, weight in weights.items() if not name.startswith(prefix)}
