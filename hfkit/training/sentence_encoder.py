"""Training a SentenceTransformer with that library's trainer."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import safetensors.torch
import sentence_transformers as st
import torch
from sentence_transformers.sentence_transformer.modules import Router

from hfkit.engine import training_patches
from hfkit.engine.loading.hub_kernels import remove_hub_kernels
from hfkit.engine.loading.models import LoadedModel
from hfkit.engine.loading.tokenizers import clear_padding_and_truncation, get_tokenizer_settings
from hfkit.engine.tokenization import encode_with_special_tokens
from hfkit.errors import InputError
from hfkit.inference.routes import replace_modules, select_route
from hfkit.inference.sentence_model import is_standard_encoder, load_sentence_model
from hfkit.training.arguments import get_trainable_token_ids
from hfkit.training.config import FinetuneConfig
from hfkit.training.contrastive import ContrastiveLoss
from hfkit.training.loss_module import LossModule
from hfkit.training.model_card import ModelCardUsage
from hfkit.training.spec import DEFAULT_MAX_LENGTH, TrainerComponents, build_training_tokenizer
from hfkit.training.tuning import TuningMethod

ARGUMENTS_CLASS = st.SentenceTransformerTrainingArguments
USAGE = ModelCardUsage(
    "sentence-similarity",
    "from sentence_transformers import SentenceTransformer\n\n"
    "model = SentenceTransformer(MODEL_PATH)",
    "sentence-transformers",
)
_WEIGHTS_FILE = "model.safetensors"


class _StateDictTrainer(st.SentenceTransformerTrainer):
    """Saves checkpoints as plain state dicts, like those of a LossModule."""

    def _save(self, output_dir: str, state_dict: Any = None) -> None:
        Path(output_dir).mkdir(parents=True, exist_ok=True)
        safetensors.torch.save_model(self.model, str(Path(output_dir, _WEIGHTS_FILE)))

    def _load_from_checkpoint(self, checkpoint_directory: str, *_: Any) -> None:
        safetensors.torch.load_model(self.model, Path(checkpoint_directory, _WEIGHTS_FILE))

    def _load_best_model(self) -> None:  # the base method would suppress an error
        self._load_from_checkpoint(self.state.best_model_checkpoint)

    def add_model_card_callback(self, _: Any) -> None:
        """Disabled, since the library's model card quotes the training data."""


@dataclass(frozen=True)
class TrainableEncoder:
    """A copy of a sentence encoder, which truncates at the training length until it is saved."""

    model: Any
    original_max_lengths: dict[Any, int]  # by Transformer module: one, or one for each route
    tokenizer: Any
    tuning: TuningMethod
    settings: dict[str, Any]

    @property
    def has_router(self) -> bool:
        return len(self.original_max_lengths) > 1

    @property
    def hidden_size(self) -> int:
        return self.model.transformers_model.config.hidden_size

    def measure_columns(
        self, columns: Sequence[Sequence[str]]
    ) -> tuple[list[int], int, list[np.ndarray]]:
        """Return each row's token count, the number of truncated rows, and every text's ids."""
        max_length = self.tokenizer.model_max_length
        encodings = [encode_with_special_tokens(self.tokenizer, c, max_length) for c in columns]
        return (
            np.sum([list(map(len, sequences)) for sequences, _ in encodings], axis=0).tolist(),
            int(np.any([is_truncated for _, is_truncated in encodings], axis=0).sum()),
            [ids for sequences, _ in encodings for ids in sequences],
        )

    def disable_dropout(self) -> None:
        """Set the rate of every Dropout module to 0, which permits fused attention on a CPU."""
        for module in self.model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0

    def build_components(
        self,
        arguments: Any,
        sequences: Sequence[Any],
        loss: torch.nn.Module,
        columns: Sequence[list[str]],
        scores: list[float] | None = None,
        evaluator: Any = None,
    ) -> TrainerComponents:
        """Patch the model for training, and return the components for the `arguments`.

        `sequences` has the token ids of every text that the model will see. `columns` are the
        training texts, and `scores` their labels unless `loss` is a ContrastiveLoss. `evaluator`
        computes the validation metrics.
        """
        token_ids, patched_encoders = None, []
        if not self.has_router:  # whose routes can have different tokenizers
            # Validation texts are not escaped, so they can contain any special token.
            special_ids = self.tokenizer.all_special_ids
            token_ids = get_trainable_token_ids(arguments, [special_ids, *sequences])
        for transformer in self.original_max_lengths:
            encoder = transformer.model
            # `loss` computes the loss, so this module only patches and restores the encoder.
            patched_encoders.append(LossModule(encoder, self.tuning, token_ids))
            for name, parameter in encoder.named_parameters():  # DDP waits for unused gradients
                parameter.requires_grad &= not name.startswith("pooler.")
            training_patches.skip_padding(encoder)
        if not any(parameter.requires_grad for parameter in self.model.parameters()):
            raise InputError("This embedding model has no head to train. Choose another --tune.")
        training_patches.use_onednn_linear(self.model)  # for the modules after the encoder

        def save_model(directory: Path) -> None:
            for patched_encoder in patched_encoders:
                patched_encoder.export()
            for transformer, max_length in self.original_max_lengths.items():
                transformer.max_seq_length = max_length
                clear_padding_and_truncation(transformer.tokenizer)
            self.model.cpu().save_pretrained(str(directory), create_model_card=False)

        labels = loss.assign_labels(columns) if isinstance(loss, ContrastiveLoss) else scores
        texts = {f"text{index}": column for index, column in enumerate(columns)}
        trainer_kwargs = {
            "trainer_class": _StateDictTrainer,
            "model": self.model,
            "train_dataset": datasets.Dataset.from_dict(texts | {"label": labels}),
            "loss": loss,
            "evaluator": evaluator,
        }
        return TrainerComponents(trainer_kwargs, save_model)


def load_trainable_encoder(config: FinetuneConfig, is_separate: bool = False) -> TrainableEncoder:
    """Load `config.model`. With `is_separate`, queries and documents each get their own encoder."""
    model, model_info = load_sentence_model(config.model, config.options)
    if model is config.model:  # the caller's model must not change
        model = remove_hub_kernels(copy.deepcopy(model)).cpu().float()
    if is_separate and is_standard_encoder(model):
        router = Router.for_query_document(list(copy.deepcopy(model)), list(model))
        model = replace_modules(model, [router])
    routes = (
        [select_route(model, task) for task in ("query", "document")] if is_separate else [model]
    )
    if not all(map(is_standard_encoder, routes)):
        raise InputError(
            f"{model_info['id']} is not an encoder with a pooling module, so it cannot be tuned. "
            "For separate query and passage encoders, use finetune retriever --separate-encoders."
        )
    original_max_lengths = {route[0]: route.max_seq_length for route in routes}
    max_length = config.max_length or min(*original_max_lengths.values(), DEFAULT_MAX_LENGTH)
    for transformer in original_max_lengths:
        loaded = LoadedModel(transformer.model, transformer.tokenizer, model_info["id"])
        tokenizer = build_training_tokenizer(loaded, max_length)
        transformer.max_seq_length = max_length
        transformer.tokenizer.pad_token = tokenizer.pad_token
    settings = {
        "task": config.task,
        "language": config.language,
        "model": model_info,
        "tune": config.tune,
        "max_length": max_length,
        **get_tokenizer_settings(tokenizer),
    }
    return TrainableEncoder(model, original_max_lengths, tokenizer, config.tuning, settings)
