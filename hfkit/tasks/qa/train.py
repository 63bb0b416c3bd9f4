"""Fine-tuning a model for extractive question answering."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from hfkit import stats
from hfkit.engine import training_patches
from hfkit.engine.loading.checkpoints import find_checkpoint, get_architecture
from hfkit.inference.task_model import check_fast_tokenizer, get_token_logits, load_with_head
from hfkit.metrics.squad import METRICS
from hfkit.results import Result
from hfkit.tasks.qa import model as qa_model
from hfkit.tasks.qa.data import QaExample
from hfkit.tasks.qa.evaluate import TASK, build_items, evaluate_qa
from hfkit.training.arguments import get_token_task_defaults
from hfkit.training.audit import AuditOptions
from hfkit.training.config import FinetuneConfig
from hfkit.training.loss_module import LossModule, build_model_inputs
from hfkit.training.model_card import ModelCardUsage
from hfkit.training.run_directory import RunDirectory
from hfkit.training.spec import PreparedRun, Row
from hfkit.training.task_head import build_task_head_trainer, build_task_model, load_pretrained
from hfkit.training.tuning import TuningMethod

_USAGE = ModelCardUsage(
    "question-answering",
    "from transformers import AutoModelForQuestionAnswering\n\n"
    "model = AutoModelForQuestionAnswering.from_pretrained(MODEL_PATH)",
)
_NO_ANSWER_LABELS = [0, 0]


class QaLoss(LossModule):
    """The cross-entropy of the start and end positions. `label_smoothing` is ignored."""

    def __init__(
        self,
        model: Any,
        tuning: TuningMethod,
        trainable_token_ids: np.ndarray | None,
        label_smoothing: float,
    ) -> None:
        super().__init__(model, tuning, trainable_token_ids)
        training_patches.skip_padding(model.base_model)

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        labels: torch.Tensor,  # [rows, 2]: the positions of the answer's first and last token
        token_type_ids: torch.Tensor | None = None,
    ) -> dict[str, torch.Tensor]:
        inputs = build_model_inputs(input_ids, attention_mask, token_type_ids)
        logits = get_token_logits(self.network(**inputs))
        # transformers' loss includes padding in the softmax, so it depends on the batch.
        masked_logits = logits.masked_fill(attention_mask[..., None] == 0, -torch.inf)
        return {"loss": functional.cross_entropy(masked_logits, labels), "logits": logits}


def prepare_run(config: FinetuneConfig) -> PreparedRun:
    """Tokenize the questions and passages into windows, and build the Trainer.

    A base model that has a QA head is also a baseline.
    """
    data, options = config.data, config.options
    has_qa_head = get_architecture(config.model).endswith(qa_model.HEAD)
    loaded = load_pretrained(
        config, load_with_head(config.model, qa_model.HEAD, options) if has_qa_head else None
    )
    check_fast_tokenizer(loaded)
    max_length = config.max_length or min(loaded.tokenizer.model_max_length, qa_model.MAX_LENGTH)
    train_encodings, validation_encodings = (
        qa_model.encode_questions(loaded.tokenizer, [e.texts for e in examples], max_length)
        for examples in (data.train, data.validation)
    )
    train_rows, lost_answer_count = _build_rows(data.train, train_encodings)
    answer_lengths = [1 + row["labels"][1] - row["labels"][0] for row in train_rows]
    max_answer_length = max(
        qa_model.MAX_ANSWER_LENGTH, int(np.quantile(answer_lengths, 0.99, method="higher"))
    )
    decoding = qa_model.QaDecodingConfig(
        max_length, max_answer_length, "unanswerable" in data.classes
    )

    def build_loss_module(token_ids: Any, label_smoothing: float) -> QaLoss:
        model = build_task_model(
            loaded, qa_model.HEAD, data, ["start", "end"], config.model, rules=asdict(decoding)
        )
        if has_qa_head:  # continue from the trained head
            model.load_state_dict(loaded.model.state_dict())
        return QaLoss(model, config.tuning, token_ids, label_smoothing)

    def compute_metrics(logits: np.ndarray) -> dict[str, float]:
        answers = qa_model.decode_answers(validation_encodings, logits, decoding)
        items = build_items(data.validation, [answer.text for answer in answers], config.language)
        return stats.compute_metric_values(METRICS, items)

    def evaluate_model(run: RunDirectory) -> Result:
        checkpoint = find_checkpoint(run.path, options)
        models = {str(run.path): qa_model.load_qa_model(checkpoint, options)}
        if has_qa_head:
            models["before training"] = qa_model.load_qa_model(
                config.model, options, decoding.abstain
            )
        return evaluate_qa(models, data.test_name, data.test, config.language, config.seed)

    defaults = get_token_task_defaults(len(train_rows), config.tuning.learning_rate)
    if has_qa_head:  # a long run on few questions causes catastrophic forgetting
        defaults = replace(defaults, epochs=min(defaults.epochs, 2), min_steps=10)
    split_count = sum(len(encoding.windows) > 1 for encoding in train_encodings)
    truncated_count = sum(encoding.is_question_truncated for encoding in train_encodings)
    checks = [
        ("passages too long", split_count, f"read in windows of {max_length} tokens"),
        ("questions too long", truncated_count, "truncated to half a window"),
        ("answers that fit no window", lost_answer_count, "not learned; raise --max-length"),
    ]
    return build_task_head_trainer(
        config,
        loaded,
        train_rows,
        _build_rows(data.validation, validation_encodings)[0],
        task=TASK,
        defaults=defaults,
        build_loss_module=build_loss_module,
        compute_metrics=compute_metrics,
        evaluate_model=evaluate_model,
        eval_metric_names=list(METRICS),
        audit=AuditOptions(config.language, extra_checks=checks, class_heading="questions"),
        settings={"max_length": max_length},
        usage=_USAGE,
    )


def _build_rows(
    examples: list[QaExample], encodings: list[qa_model.WindowedQuestion]
) -> tuple[list[Row], int]:
    """Return one row per window, and the number of answers that no window contains entirely."""
    rows, lost_answer_count = [], 0
    for example, encoding in zip(examples, encodings, strict=True):
        start, end = example.span or (0, 0)
        indices = np.flatnonzero((encoding.spans[:, 1] > start) & (encoding.spans[:, 0] < end))
        boundaries = indices[[0, -1]].tolist() if len(indices) else [-1]
        is_lost = bool(example.span)
        for window, tokens in zip(encoding.windows, encoding.token_ranges, strict=True):
            labels = _NO_ANSWER_LABELS
            if all(index in tokens for index in boundaries):
                labels = [encoding.prefix_length + index - tokens.start for index in boundaries]
                is_lost = False
            rows.append({name: ids.tolist() for name, ids in window.items()} | {"labels": labels})
        lost_answer_count += is_lost
    return rows, lost_answer_count
