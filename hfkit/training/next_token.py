"""Next-token training: the loss, the batching and the validation metrics."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from hfkit.engine.training_patches import RestrictedLmHead
from hfkit.training.cuda_graphs import IGNORE_INDEX
from hfkit.training.loss_module import LossModule
from hfkit.training.muon import Muon
from hfkit.training.spec import Row, TrainerComponents, save_pretrained
from hfkit.training.tuning import FULL_TUNING, TuningMethod

EVAL_METRIC_NAMES = ["nll", "accuracy"]
_LENGTH_JITTER = 0.05  # relative, so that the batches differ between epochs


class LengthSampler(torch.utils.data.Sampler[int]):
    """Fills each optimizer step; with `group_by_length`, with rows that need little padding.

    The order depends only on the seed and the epoch, and not on the number of processes.
    """

    def __init__(
        self, rows: Sequence[Row], rows_per_step: int, seed: int, group_by_length: bool = True
    ) -> None:
        self.group_by_length = group_by_length
        self.lengths = np.array([[len(row["input_ids"]), len(row["labels"])] for row in rows])
        self.rows_per_step, self.seed, self.epoch = rows_per_step, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        """Random rows are repeated to fill the last step."""
        return -(-len(self.lengths) // self.rows_per_step) * self.rows_per_step

    def __iter__(self) -> Iterator[int]:
        rng = np.random.default_rng([self.seed, self.epoch])
        indices = np.resize(rng.permutation(len(self.lengths)), len(self))
        if not self.group_by_length:
            return iter(indices.tolist())
        noise = rng.uniform(1 - _LENGTH_JITTER, 1 + _LENGTH_JITTER, (len(indices), 1))
        input_lengths, label_lengths = np.rint(self.lengths[indices] * noise).T
        # The direction alternates, so a step that spans two label lengths has similar inputs.
        order = np.lexsort((input_lengths * (-1) ** label_lengths, label_lengths))
        steps = indices[order].reshape(-1, self.rows_per_step)
        return iter(rng.permutation(steps).ravel().tolist())


class _CrossEntropy(torch.autograd.Function):
    """The summed, label-smoothed loss, with a third of torch's passes over the logits."""

    @staticmethod
    def forward(context: Any, logits: torch.Tensor, labels: torch.Tensor, smoothing: float) -> Any:
        log_probs, mask = logits.log_softmax(1), labels != IGNORE_INDEX
        labels = labels.clamp(min=0)[:, None]
        context.save_for_backward(logits, labels, mask)
        context.smoothing = smoothing
        losses = (1 - smoothing) * log_probs.gather(1, labels)[:, 0] + smoothing * log_probs.mean(1)
        return -(losses * mask).sum()

    @staticmethod
    def backward(context: Any, grad_output: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        logits, labels, mask = context.saved_tensors
        grad = logits.softmax(1).sub_(context.smoothing / logits.shape[1])
        grad.scatter_add_(
            1, labels, torch.full_like(labels, context.smoothing - 1, dtype=grad.dtype)
        )
        return grad.mul_((grad_output * mask)[:, None]), None, None


class NextTokenLoss(LossModule):
    """The cross-entropy of a causal or encoder-decoder language model.

    `mean_label_count` is the mean number of labels in a training row. If `target_token_ids` is
    given, the LM head computes only their logits.
    """

    def __init__(
        self,
        model: Any,
        mean_label_count: float,
        label_smoothing: float,
        target_token_ids: np.ndarray | None = None,
        tuning: TuningMethod = FULL_TUNING,
    ) -> None:
        super().__init__(model, tuning)
        self.mean_label_count, self.label_smoothing = mean_label_count, label_smoothing
        self.restricted_head = (
            None if target_token_ids is None else RestrictedLmHead(model, target_token_ids)
        )

    def forward(
        self,
        input_ids: torch.Tensor,
        labels: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        decoder_input_ids: torch.Tensor | None = None,
    ) -> dict[str, torch.Tensor]:
        """`labels` are already shifted: position i predicts labels[:, i]."""
        inputs: dict[str, Any] = {"input_ids": input_ids, "use_cache": False}
        if decoder_input_ids is not None:  # a causal model never attends to its right padding
            inputs |= {"attention_mask": attention_mask, "decoder_input_ids": decoder_input_ids}
        if self.restricted_head:
            logits, labels = self.restricted_head(self.network, inputs, labels)
        else:
            logits = self.network(**inputs).logits
        logits = logits.float().flatten(0, 1)
        # Dividing by the expected label count, not this batch's, weights all tokens equally and
        # averages correctly across processes.
        expected_count = len(labels) * self.mean_label_count
        if self.training:
            total_loss = _CrossEntropy.apply(logits, labels.flatten(), self.label_smoothing)
            return {"loss": total_loss / expected_count}
        nll = functional.cross_entropy(logits, labels.flatten(), reduction="none").view_as(labels)
        is_correct = logits.argmax(1).view_as(labels) == labels
        sums = torch.stack([nll.sum(1), is_correct.sum(1), (labels != IGNORE_INDEX).sum(1)], 1)
        return {"loss": nll.sum() / expected_count, "sums": sums}


def build_next_token_components(
    model: Any,
    tokenizer: Any,
    train_rows: list[Row],
    validation_rows: list[Row],
    arguments: Any,
    *,
    use_muon: bool,
    group_by_length: bool,
    target_token_ids: np.ndarray | None = None,
    **trainer_kwargs: Any,
) -> TrainerComponents:
    """Return the components that train `model` with NextTokenLoss.

    A row has the arrays input_ids, labels and, for an encoder-decoder, decoder_input_ids.
    Without `use_muon` and `group_by_length`, `arguments` select the optimizer and the sampler.
    """
    mean_label_count = float(np.mean([(row["labels"] != IGNORE_INDEX).sum() for row in train_rows]))
    loss_module = NextTokenLoss(
        model, mean_label_count, arguments.label_smoothing_factor, target_token_ids
    )
    rows_per_step = (
        arguments.train_batch_size * arguments.world_size * arguments.gradient_accumulation_steps
    )
    sampler = LengthSampler(train_rows, rows_per_step, arguments.seed) if group_by_length else None
    trainer_kwargs |= {
        "model": loss_module,
        "sampler": sampler,
        "train_dataset": train_rows,
        "eval_dataset": sorted(validation_rows, key=lambda row: len(row["input_ids"])) or None,
        "data_collator": partial(collate_rows, tokenizer.pad_token_id),
        "compute_metrics": compute_token_metrics,
        "optimizers": (Muon(model.to(arguments.device), arguments) if use_muon else None, None),
    }
    return TrainerComponents(
        trainer_kwargs, partial(save_pretrained, loss_module.export, tokenizer)
    )


def collate_rows(pad_token_id: int, rows: Sequence[Row]) -> dict[str, torch.Tensor]:
    """Pad each field of `rows` on the right, and add the attention mask of input_ids."""
    batch = {}
    for name in rows[0]:
        lengths = np.array([len(row[name]) for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        pad_value = IGNORE_INDEX if name == "labels" else pad_token_id
        batch[name] = np.full(mask.shape, pad_value, np.int64)
        batch[name][mask] = np.concatenate([row[name] for row in rows])
        if name == "input_ids":
            batch["attention_mask"] = mask.astype(np.int64)
    return {name: torch.from_numpy(values) for name, values in batch.items()}


def compute_token_metrics(output: Any) -> dict[str, float]:
    """Return EVAL_METRIC_NAMES from each row's NLL, correct predictions and token count."""
    nll, correct_count, token_count = output.predictions.astype(float).sum(0)
    return {"nll": nll / token_count, "accuracy": correct_count / token_count}
