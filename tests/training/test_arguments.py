"""Validation of the TrainingArguments that the user sets."""

import pytest
import transformers
from tiny_runs import ENCODER, FIXTURES

from hfkit.errors import InputError
from hfkit.options import ModelOptions
from hfkit.training.arguments import build_training_arguments


@pytest.mark.parametrize(
    ("assignment", "expected_message"),
    [
        ("warmup_ratio=0.1", "no field 'warmup_ratio'"),
        ("weight_decay=lots", "must be a number"),
        ("lr_scheduler_type=wavy", "not valid"),
        ("report_to=comet_ml", "not valid"),
        ("output_dir=x", "--out"),
        ("fp16=true", "CPU cannot use --set fp16"),
    ],
)
def test_invalid_override_is_an_input_error(hfkit_cli, assignment, expected_message):
    options = "--data", FIXTURES / "data/classifier.jsonl", "--model", ENCODER, "--dry-run"
    options += "--device", "cpu"
    cli_result = hfkit_cli("finetune", "classify", *options, "--set", assignment)
    assert cli_result.exit_code == 2
    assert expected_message in cli_result.stderr


@pytest.mark.parametrize(("has_bfloat16", "expected"), [("0", False), ("1", True)])
def test_auto_uses_bfloat16_on_a_cpu_that_has_it(monkeypatch, has_bfloat16, expected):
    monkeypatch.setenv("HFKIT_CPU_BFLOAT16", has_bfloat16)
    assert build_arguments("auto").bf16 == expected


def test_int8_is_rejected():
    with pytest.raises(InputError, match="int8 is for inference only"):
        build_arguments("int8")


def build_arguments(precision):
    options, fields = ModelOptions("cpu", precision), {"per_device_train_batch_size": 1}
    return build_training_arguments(fields, [], options, transformers.TrainingArguments)
