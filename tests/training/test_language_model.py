"""The packed, chunked loss against transformers and peft on a padded batch."""

import copy

import peft
import pytest
import torch
import transformers
from lm_training_support import build_instructions, build_texts, prepare_run
from tiny import build_tiny_model, build_tiny_tokenizer, save_tiny_model

from hfkit.engine import chunked_loss, frozen_layers
from hfkit.errors import InputError
from hfkit.options import ModelOptions
from hfkit.training import memory_plan
from hfkit.training.next_token import collate_rows

NO_DROPOUT = {
    "gpt2": {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0},
    "opt": {"dropout": 0.0},
    "bert": {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0},
}
NO_DROPOUT["roberta"] = NO_DROPOUT["bert"]
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    """Make a tiny model need several weight tiles and loss chunks."""
    monkeypatch.setattr(frozen_layers, "_CPU_TILE_SIZE", 1)
    for name in ("_CPU_CHUNK_LOGITS", "_GPU_CHUNK_LOGITS", "_MIN_CHUNK_TOKENS"):
        monkeypatch.setattr(chunked_loss, name, 7)


def compute_step(trainer, rows):
    """Return the loss and gradients of one Trainer step, with non-zero LoRA matrices."""
    torch.manual_seed(0)
    for name, parameter in trainer.model.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(std=0.1)
    batch = trainer.data_collator(rows)
    trainer.current_gradient_accumulation_steps = 1
    with trainer.accelerator.autocast():
        loss = trainer.training_step(trainer.model, batch, (batch["labels"] >= 0).sum())
    parameters = trainer.model.network.named_parameters()
    return loss.cpu(), {name: p.grad.cpu() for name, p in parameters if p.requires_grad}


def compute_reference_step(model, trainer, rows, tune):
    model = copy.deepcopy(model).float().cpu()
    weights = {k.removeprefix("network."): v for k, v in trainer.model.state_dict().items()}
    if tune == "lora":
        targets = list({name.partition(".lora_")[0] for name in weights})
        is_gpt2 = model.config.model_type == "gpt2"
        config = peft.LoraConfig(
            r=16, lora_alpha=32, target_modules=targets, fan_in_fan_out=is_gpt2
        )
        peft.get_peft_model(model, config)
        assert not model.load_state_dict(weights, strict=False).unexpected_keys
    batch = collate_rows(0, rows)
    logits = model(batch["input_ids"], attention_mask=batch["attention_mask"]).logits
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch["labels"].flatten())
    loss.backward()
    return loss.detach(), {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


def assert_step_equals_reference(model, trainer, tune, tolerance=1e-4):
    rows = [trainer.train_dataset[index] for index in (0, 1, 1, 2, 3, 4)]
    loss, gradients = compute_step(trainer, rows)
    expected_loss, expected_gradients = compute_reference_step(model, trainer, rows, tune)
    assert loss.item() == pytest.approx(expected_loss.item(), rel=tolerance / 10)
    assert gradients.keys() == expected_gradients.keys()
    actual, expected = (
        torch.cat([values[name].flatten() for name in gradients])
        for values in (gradients, expected_gradients)
    )
    assert actual.dtype == torch.float32
    assert (actual - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("tune", ["full", "lora"])
@pytest.mark.parametrize(
    "model_type",
    [
        *"llama mistral mixtral qwen3 olmo2 phi3 gpt2 opt".split(),
        *"gemma2 gemma3_text cohere granite bloom gptj".split(),
    ],
)
def test_loss_and_gradients_equal_a_padded_reference(model_type, tune):
    model = build_tiny_model(model_type, **NO_DROPOUT.get(model_type, {}))
    options = ModelOptions("cpu", "float32")
    prepared = prepare_run(
        "sft", build_instructions(), (model, build_tiny_tokenizer()), tune, options
    )
    assert_step_equals_reference(model, prepared.trainer, tune)


@pytest.mark.parametrize(("model_type", "tune"), [("bert", "full"), ("roberta", "lora")])
def test_masked_loss_and_gradients_equal_a_padded_reference(model_type, tune):
    model = build_tiny_model(
        model_type, transformers.AutoModelForMaskedLM, **NO_DROPOUT[model_type]
    )
    pair, options = (model, build_tiny_tokenizer(framed=True)), ModelOptions("cpu", "float32")
    assert_step_equals_reference(
        model, prepare_run("lm", build_texts(), pair, tune, options).trainer, tune
    )


def test_streamed_checkpointed_split_step_equals_the_reference(tmp_path, monkeypatch):
    save_tiny_model("llama", tmp_path, dtype=torch.bfloat16, num_hidden_layers=16)
    monkeypatch.setattr(memory_plan, "get_training_memory", lambda *_: 2_800_000)
    prepared = prepare_run(
        "sft", build_instructions(), tmp_path, "lora", ModelOptions("cpu", "float32")
    )
    trainer = prepared.trainer
    assert "layer by layer and activations are recomputed" in prepared.notes[-1]
    assert len(trainer.model.split_batch(trainer.data_collator(trainer.train_dataset[:6]))) > 1
    frozen = [p for p in trainer.model.parameters() if p.dim() > 1 and not p.requires_grad]
    mapped_addresses = {tensor.data_ptr() for tensor in trainer.model.files.tensors.values()}
    assert all(p.dtype == torch.bfloat16 and p.data_ptr() in mapped_addresses for p in frozen)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    assert_step_equals_reference(model, trainer, "lora")


def test_memory_limit_selects_the_tuning_method(tiny_lm, monkeypatch):
    prepared = prepare_run("lm", build_texts(), tiny_lm, "auto")
    assert prepared.settings["tune"] == "full"
    assert not prepared.trainer.args.activation_checkpointing
    with pytest.raises(InputError, match="more memory on cpu"):
        prepare_run("lm", build_texts(), tiny_lm, "full", ModelOptions("cpu", max_memory="1MB"))
    module = "hfkit.tasks.language_modeling.finetuning.model"
    monkeypatch.setattr(f"{module}.get_training_memory", lambda *_: 1_000_000)
    assert prepare_run("lm", build_texts(), tiny_lm, "auto").settings["tune"] == "lora:16"


@pytest.mark.parametrize("tune", ["full", "lora"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_cuda)])
def test_bfloat16_step_is_close_to_the_float32_reference(device, tune):
    model = build_tiny_model("llama").bfloat16()
    pair, options = (model, build_tiny_tokenizer()), ModelOptions(device, "bfloat16")
    trainer = prepare_run("sft", build_instructions(), pair, tune, options).trainer
    assert_step_equals_reference(model, trainer, tune, tolerance=0.05)


@requires_cuda
@pytest.mark.parametrize("model_type", ["llama", "mistral", "gemma2"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("bfloat16", 0.08)])
def test_cuda_step_equals_the_reference_and_never_synchronizes(model_type, precision, tolerance):
    model = build_tiny_model(model_type)
    pair, options = (model, build_tiny_tokenizer()), ModelOptions("cuda", precision)
    trainer = prepare_run("sft", build_instructions(), pair, "lora", options).trainer
    assert_step_equals_reference(model, trainer, "lora", tolerance)
    batch = trainer._prepare_inputs(trainer.data_collator(trainer.train_dataset[:4]))
    torch.cuda.set_sync_debug_mode("error")
    try:
        with trainer.accelerator.autocast():
            trainer.training_step(trainer.model, batch, (batch["labels"] >= 0).sum())
    finally:
        torch.cuda.set_sync_debug_mode("default")
