"""Class weights and the distillation loss."""

import copy
from dataclasses import replace

import pytest
import torch
from training_support import PAIR_DATASET, PAIR_EXAMPLES, build_classifier_and_batch

from hfkit.tasks.classification.losses import SequenceClassificationLoss, compute_class_weights
from hfkit.training.tuning import FULL_TUNING


def test_compute_class_weights_upweights_rare_class():
    examples = PAIR_EXAMPLES[:1] * 8 + PAIR_EXAMPLES[1:2] * 2
    data = replace(PAIR_DATASET, classes=["a", "b"], train=examples)
    assert compute_class_weights(data, None) == pytest.approx([10 / 16, 10 / 4])


def test_compute_class_weights_skips_balanced_data():
    assert compute_class_weights(PAIR_DATASET, None) is None


def test_distillation_loss_equals_hinton_formula():
    reference, batch = build_classifier_and_batch("bert")
    teacher_logits = torch.randn(len(PAIR_EXAMPLES), 3, generator=torch.manual_seed(0))
    output = reference(**batch)
    p, q = (teacher_logits / 2).softmax(1), (output.logits / 2).softmax(1)
    expected = (output.loss + 4 * (p * (p / q).log()).sum(1).mean()) / 2
    module = SequenceClassificationLoss(copy.deepcopy(reference), PAIR_DATASET, None, FULL_TUNING)

    actual = module.eval()(**batch, teacher_probs=teacher_logits.softmax(1))["loss"]

    torch.testing.assert_close(actual, expected)


def test_multi_label_distillation_loss_is_zero_if_student_equals_teacher():
    examples = [replace(example, label=(example.label,)) for example in PAIR_EXAMPLES]
    data = replace(PAIR_DATASET, problem="multi-label", train=examples)
    reference, batch = build_classifier_and_batch("bert", data)
    output = reference(**batch)
    module = SequenceClassificationLoss(copy.deepcopy(reference), data, None, FULL_TUNING)

    actual = module.eval()(**batch, teacher_probs=output.logits.sigmoid())["loss"]

    torch.testing.assert_close(actual, output.loss / 2)
