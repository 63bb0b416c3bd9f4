"""Fine-tuning a sequence classifier, and evaluating it against baselines."""

from functools import partial
from typing import Any

import numpy as np
import torch

from hfkit import stats
from hfkit.data.labeled import LabeledDataset
from hfkit.data.labels import REGRESSION
from hfkit.engine.loading.checkpoints import find_checkpoint
from hfkit.inference.sequence_classifier import (
    compute_probabilities,
    decode_label,
    load_classifier,
)
from hfkit.metrics.classification import get_metrics
from hfkit.results import Result
from hfkit.tasks.classification import distillation
from hfkit.tasks.classification.baselines import predict_tfidf_baseline
from hfkit.tasks.classification.evaluate import (
    TASK,
    build_items,
    evaluate_classifier,
    predict_constant_baseline,
)
from hfkit.tasks.classification.losses import (
    SequenceClassificationLoss,
    build_classifier,
    compute_class_weights,
)
from hfkit.tasks.classification.rows import TokenizedRows
from hfkit.training.arguments import get_finetuning_defaults
from hfkit.training.audit import AuditOptions
from hfkit.training.config import FinetuneConfig
from hfkit.training.model_card import ModelCardUsage
from hfkit.training.run_directory import RunDirectory
from hfkit.training.spec import PreparedRun
from hfkit.training.task_head import build_task_head_trainer, load_pretrained

_USAGE = ModelCardUsage(
    "text-classification",
    "from transformers import pipeline\n\n"
    'model = pipeline("text-classification", model=MODEL_PATH)',
)
_CLASS_WEIGHTS_NOTE = "Rare classes have a higher loss weight; --no-class-weights turns that off."


def prepare_run(config: FinetuneConfig) -> PreparedRun:
    """Tokenize the data and build the Trainer. With a teacher, the model is distilled from it.

    The trained model is tested against TF-IDF, a constant prediction and the teacher.
    """
    teacher = None if config.teacher is None else distillation.load_teacher(config)
    data, loaded = config.data, load_pretrained(config)
    train_rows = TokenizedRows(loaded.tokenizer, data, data.train)
    class_weights = compute_class_weights(data, config.class_weights)
    metrics = get_metrics({"problem": data.problem, "classes": data.classes})
    settings: dict[str, Any] = {"class_weights": bool(class_weights)}
    notes, add_soft_labels = [_CLASS_WEIGHTS_NOTE] if class_weights else [], None
    if teacher:
        settings["teacher"] = teacher.model.runner.loaded.model_info
        notes.append(distillation.describe_teacher(teacher))
        add_soft_labels = partial(distillation.add_soft_labels, teacher, data.train, train_rows)

    def build_loss_module(token_ids: Any, label_smoothing: float) -> SequenceClassificationLoss:
        model = build_classifier(loaded, data, config.model)
        return SequenceClassificationLoss(
            model, data, class_weights, config.tuning, token_ids, label_smoothing
        )

    def evaluate_model(run: RunDirectory) -> Result:
        classifier = load_classifier(find_checkpoint(run.path, config.options), config.options)
        baselines = {"TF-IDF": predict_tfidf_baseline(data, bool(class_weights))}
        baselines |= predict_constant_baseline(data.problem, data.train, len(data.test))
        return evaluate_classifier(
            classifier, data.test_name, data.test, baselines, config.seed, teacher
        )

    return build_task_head_trainer(
        config,
        loaded,
        train_rows,
        TokenizedRows(loaded.tokenizer, data, data.validation),
        task=TASK,
        defaults=get_finetuning_defaults(len(train_rows), config.tuning.learning_rate),
        build_loss_module=build_loss_module,
        compute_metrics=partial(_compute_metrics, data, metrics),
        evaluate_model=evaluate_model,
        eval_metric_names=["selection", *metrics],
        audit=AuditOptions(config.language, train_rows.truncated_count),
        settings=settings,
        notes=notes,
        usage=_USAGE,
        prepare_data=add_soft_labels,
    )


def _compute_metrics(
    data: LabeledDataset, metrics: dict[str, stats.Metric], logits: np.ndarray
) -> dict[str, float]:
    """Return `metrics` on the validation split, and the score that selects the checkpoint."""
    scores = compute_probabilities(data.problem, torch.from_numpy(logits))
    predictions = [decode_label(data.problem, data.classes, row) for row in scores]
    values = stats.compute_metric_values(metrics, build_items(data.validation, predictions))
    if data.problem == REGRESSION:
        return values | {"selection": -values["rmse"]}
    # Macro-F1 often ties on a small split, and Trainer would select the earliest checkpoint.
    targets = [[name in example.classes for name in data.classes] for example in data.validation]
    mean_error = float(np.abs(scores - targets).mean())
    return values | {"selection": values["macro_f1"] - 1e-6 * mean_error}
