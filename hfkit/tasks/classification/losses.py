"""The loss of a sequence classifier: on hard labels, with class weights, and on soft labels."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from hfkit.data.examples import count_classes
from hfkit.data.labeled import LabeledDataset
from hfkit.data.labels import MULTI_LABEL, REGRESSION
from hfkit.engine import training_patches
from hfkit.engine.loading.models import LoadedModel
from hfkit.inference.sequence_classifier import PROBLEM_TYPES
from hfkit.training.loss_module import LossModule, build_model_inputs
from hfkit.training.task_head import build_task_model
from hfkit.training.tuning import TuningMethod

_MAX_IMBALANCE_RATIO = 3  # of the largest class count to the smallest, without class weights
_MAX_CLASS_WEIGHT = 10  # so that a few rows cannot dominate every gradient
_TEMPERATURE = 2  # amplifies the teacher's ranking of the incorrect classes
_DISTILLATION_WEIGHT = 0.5


def build_classifier(loaded: LoadedModel, data: LabeledDataset, source: Any = None) -> Any:
    """Return a trainable copy of `loaded` with a head for `data`. See `build_task_model`."""
    labels, has_pairs = data.classes or ["score"], len(data.train[0].texts) == 2
    model = build_task_model(
        loaded, "SequenceClassification", data, labels, source, pairs=has_pairs
    )
    model.config.problem_type = PROBLEM_TYPES[data.problem]
    return model


def compute_class_weights(data: LabeledDataset, enabled: bool | None) -> list[float] | None:
    """Return the loss weights that balance the classes, or None for an unweighted loss.

    If `enabled` is None, only imbalanced data is weighted. For multi-label data, the weights are
    the `pos_weight` of each class.
    """
    if data.problem == REGRESSION or enabled is False:
        return None
    class_counts = count_classes(data.train)
    counts = np.array([max(1, class_counts[name]) for name in data.classes])
    if not enabled and counts.max() <= _MAX_IMBALANCE_RATIO * counts.min():
        return None
    if data.problem == MULTI_LABEL:
        return np.sqrt(np.clip(len(data.train) / counts - 1, 1, _MAX_CLASS_WEIGHT**2)).tolist()
    weights = np.minimum(counts.mean() / counts, _MAX_CLASS_WEIGHT)
    return (weights * counts.sum() / (weights @ counts)).tolist()  # a mean of 1 over the rows


class SequenceClassificationLoss(LossModule):
    """The single-label, multi-label or regression loss, as `data.problem` requires."""

    def __init__(
        self,
        model: Any,
        data: LabeledDataset,
        class_weights: list[float] | None,
        tuning: TuningMethod,
        trainable_token_ids: np.ndarray | None = None,
        label_smoothing: float = 0,
    ) -> None:
        output_layer = [module for module in model.modules() if isinstance(module, nn.Linear)][-1]
        super().__init__(model, tuning, trainable_token_ids)
        self.problem, self.label_smoothing = data.problem, label_smoothing
        self._output_layer = [output_layer]  # a list, so that it is not registered twice
        self.class_weights = (
            nn.Buffer(torch.tensor(class_weights), persistent=False) if class_weights else None
        )
        # A regression head learns standardized targets; export() folds the scale into it.
        self.target_mean, self.target_std = 0.0, 1.0
        if data.problem == REGRESSION:
            targets = np.array(data.encode_targets(data.train))
            self.target_mean = float(targets.mean()) if output_layer.bias is not None else 0.0
            self.target_std = float(np.sqrt(((targets - self.target_mean) ** 2).mean()))
        self._compute_logits = training_patches.ClassifierForward(model)

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        labels: torch.Tensor,
        token_type_ids: torch.Tensor | None = None,
        teacher_probs: torch.Tensor | None = None,  # [rows, classes]; for regression, predictions
    ) -> dict[str, torch.Tensor]:
        inputs = build_model_inputs(input_ids, attention_mask, token_type_ids)
        logits = self._compute_logits(self.network, inputs).float()
        loss = self._compute_label_loss(logits, labels)
        if teacher_probs is not None:
            distillation_loss = self._compute_distillation_loss(logits, teacher_probs)
            loss = loss.lerp(distillation_loss, _DISTILLATION_WEIGHT)
        return {"loss": loss, "logits": logits * self.target_std + self.target_mean}

    def _compute_label_loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        smoothing = self.label_smoothing
        if self.problem == REGRESSION:
            return functional.mse_loss(logits, (labels - self.target_mean) / self.target_std)
        if self.problem == MULTI_LABEL:
            return functional.binary_cross_entropy_with_logits(
                logits, labels * (1 - smoothing) + smoothing / 2, pos_weight=self.class_weights
            )
        # reduction="mean" would divide by the sum of the weights, not by the row count.
        return functional.cross_entropy(
            logits, labels, self.class_weights, reduction="none", label_smoothing=smoothing
        ).mean()

    def _compute_distillation_loss(
        self, logits: torch.Tensor, teacher_probs: torch.Tensor
    ) -> torch.Tensor:
        """Hinton et al. 2015. The squared temperature preserves the scale of the gradients."""
        if self.problem == REGRESSION:
            return self._compute_label_loss(logits, teacher_probs)
        if self.problem == MULTI_LABEL:  # each class is a binary distribution
            logits = torch.stack([logits, torch.zeros_like(logits)], -1).flatten(0, 1)
            teacher_probs = torch.stack([teacher_probs, 1 - teacher_probs], -1).flatten(0, 1)
        log_probs = (logits / _TEMPERATURE).log_softmax(1)
        soft_targets = (teacher_probs.log() / _TEMPERATURE).softmax(1)
        return _TEMPERATURE**2 * functional.kl_div(log_probs, soft_targets, reduction="batchmean")

    def export(self) -> Any:
        """Also rescale the output layer, so that it predicts in the units of the targets."""
        model, [output_layer] = super().export(), self._output_layer
        output_layer.weight.data *= self.target_std
        if output_layer.bias is not None:
            output_layer.bias.data.mul_(self.target_std).add_(self.target_mean)
        return model
