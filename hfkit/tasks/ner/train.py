"""Fine-tuning a token classifier for named entity recognition."""

from typing import Any

import numpy as np
import torch
import transformers
from torch.nn import functional

from hfkit import stats
from hfkit.engine import training_patches
from hfkit.engine.loading.checkpoints import find_checkpoint
from hfkit.inference.task_model import check_fast_tokenizer, get_token_logits
from hfkit.metrics.ner import METRICS
from hfkit.results import Result
from hfkit.tasks.ner.data import NerExample
from hfkit.tasks.ner.evaluate import TASK, build_items, evaluate_ner
from hfkit.tasks.ner.model import (
    WindowedSentence,
    decode_tags,
    encode_sentences,
    load_token_classifier,
)
from hfkit.tasks.ner.tags import decode_entities, list_tags
from hfkit.training.arguments import get_token_task_defaults
from hfkit.training.audit import AuditOptions
from hfkit.training.config import FinetuneConfig
from hfkit.training.cuda_graphs import IGNORE_INDEX
from hfkit.training.loss_module import LossModule, build_model_inputs
from hfkit.training.model_card import ModelCardUsage
from hfkit.training.run_directory import RunDirectory
from hfkit.training.spec import PreparedRun, Row
from hfkit.training.task_head import build_task_head_trainer, build_task_model, load_pretrained
from hfkit.training.tuning import TuningMethod

_USAGE = ModelCardUsage(
    "token-classification",
    "from transformers import pipeline\n\n"
    'model = pipeline("token-classification", model=MODEL_PATH, aggregation_strategy="first")',
)
# Only a word's first subword is scored here, but transformers' pipeline reads the others too.
_CONTINUATION_WEIGHT = 0.1
_LEARNING_RATE_FACTOR = 3  # at a classifier's learning rate, rare entity types are never predicted


class TokenClassificationLoss(LossModule):
    """The token-level cross-entropy, normalized by the `mean_word_count` of the training rows.

    A continuation subword has a lower weight. Its label is its tag index plus the tag count.
    """

    def __init__(
        self,
        model: Any,
        mean_word_count: float,
        tuning: TuningMethod,
        trainable_token_ids: np.ndarray | None,
        label_smoothing: float,
    ) -> None:
        super().__init__(model, tuning, trainable_token_ids)
        training_patches.skip_padding(model.base_model)
        self.mean_word_count, self.label_smoothing = mean_word_count, label_smoothing

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, labels: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        logits = get_token_logits(self.network(**build_model_inputs(input_ids, attention_mask)))
        tag_count, flat_labels = logits.shape[-1], labels.flatten()
        targets = (flat_labels % tag_count).masked_fill(flat_labels == IGNORE_INDEX, IGNORE_INDEX)
        losses = functional.cross_entropy(
            logits.flatten(0, 1), targets, reduction="none", label_smoothing=self.label_smoothing
        )
        total_loss = losses.where(flat_labels < tag_count, losses * _CONTINUATION_WEIGHT).sum()
        return {"loss": total_loss / (len(labels) * self.mean_word_count), "logits": logits}


def prepare_run(config: FinetuneConfig) -> PreparedRun:
    """Tokenize the sentences into windows, and build the Trainer."""
    data, loaded, tags = config.data, load_pretrained(config), list_tags(config.data.classes)
    check_fast_tokenizer(loaded)
    max_length = loaded.tokenizer.model_max_length
    train_encodings, validation_encodings = (
        encode_sentences(loaded.tokenizer, [example.words for example in examples], max_length)
        for examples in (data.train, data.validation)
    )
    train_rows = _build_rows(data.train, train_encodings, tags)
    mean_word_count = sum(encoding.words for encoding in train_encodings) / len(train_rows)

    def build_loss_module(token_ids: Any, label_smoothing: float) -> TokenClassificationLoss:
        model = build_task_model(loaded, "TokenClassification", data, tags, config.model)
        return TokenClassificationLoss(
            model, mean_word_count, config.tuning, token_ids, label_smoothing
        )

    def compute_metrics(logits: np.ndarray) -> dict[str, float]:
        predictions = decode_tags(validation_encodings, logits, tags)
        entities = [decode_entities(prediction.tags) for prediction in predictions]
        return stats.compute_metric_values(METRICS, build_items(data.validation, entities))

    def evaluate_model(run: RunDirectory) -> Result:
        model = load_token_classifier(find_checkpoint(run.path, config.options), config.options)
        return evaluate_ner(model, data.test_name, data.test, data.train, config.seed)

    split_count = sum(len(encoding.windows) > 1 for encoding in train_encodings)
    checks = [("training rows too long", split_count, f"read in windows of {max_length} tokens")]
    learning_rate = config.tuning.learning_rate * _LEARNING_RATE_FACTOR
    return build_task_head_trainer(
        config,
        loaded,
        train_rows,
        _build_rows(data.validation, validation_encodings, tags),
        task=TASK,
        defaults=get_token_task_defaults(len(train_rows), learning_rate),
        build_loss_module=build_loss_module,
        collator_class=transformers.DataCollatorForTokenClassification,
        compute_metrics=compute_metrics,
        evaluate_model=evaluate_model,
        eval_metric_names=list(METRICS),
        audit=AuditOptions(config.language, extra_checks=checks, class_heading="entity type"),
        usage=_USAGE,
    )


def _build_rows(
    examples: list[NerExample], encodings: list[WindowedSentence], tags: list[str]
) -> list[Row]:
    """Return one row per window, labeled as TokenClassificationLoss requires."""
    tag_ids = {tag: index for index, tag in enumerate(tags)}
    continuation_ids = {
        tag: len(tags) + tag_ids[f"I{tag[1:]}" if index else tag] for tag, index in tag_ids.items()
    }
    rows = []
    for example, encoding in zip(examples, encodings, strict=True):
        assert isinstance(example.label, tuple)
        token_labels = [
            (tag_ids if is_first else continuation_ids)[example.label[word_id]]
            for word_id, is_first in zip(encoding.word_ids, encoding.is_first_subword, strict=True)
        ]
        offset = encoding.prefix_length
        for window, tokens in zip(encoding.windows, encoding.token_ranges, strict=True):
            labels = [IGNORE_INDEX] * len(window["input_ids"])
            labels[offset : offset + len(tokens)] = token_labels[tokens.start : tokens.stop]
            rows.append({"input_ids": window["input_ids"].tolist(), "labels": labels})
    return rows
