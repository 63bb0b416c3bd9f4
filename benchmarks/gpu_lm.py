"""LoRA on one CUDA device: hfkit beside a bfloat16 Trainer with peft, on Dolly.

Models are as in gpu.py. Without a CUDA device, `tiny` checks the script on a CPU.
"""

from functools import partial
from importlib.util import find_spec
from typing import Any

import finetune_lm
import gpu
import timing
import torch
import transformers

from hfkit.options import ModelOptions

_WARMUP_STEPS = 2


def compare_lora(
    title: str, model: Any, tokenizer: Any, batch_size: int, step_count: int, memory_limit: str = ""
) -> None:
    """All Trainers share the frozen weights of `model`, and take the same steps."""

    def build_hfkit(max_memory: str | None = None) -> Any:
        options = ModelOptions(precision="bfloat16", max_memory=max_memory)
        return finetune_lm.build_lora_trainer((model, tokenizer), options, batch_size, step_count)

    trainer = build_hfkit()
    rows, arguments = (
        trainer.train_dataset,
        finetune_lm.get_peer_arguments(trainer.args, batch_size),
    )
    del trainer

    def build_peer(packed: bool, **overrides: Any) -> Any:
        if packed and find_spec("flash_attn"):
            model.set_attn_implementation("flash_attention_2")
        stock_rows = finetune_lm.to_stock_rows(rows)
        return finetune_lm.build_stock_trainer(
            model, tokenizer, stock_rows, arguments | overrides, packed
        )

    builders = {"hfkit": build_hfkit}
    if memory_limit:
        builders[f"hfkit, --max-memory {memory_limit}"] = partial(build_hfkit, memory_limit)
    builders["Trainer, padded"] = partial(build_peer, False)
    builders["Trainer, padding-free"] = partial(build_peer, True)
    if find_spec("liger_kernel"):  # last, since it patches transformers' classes
        builders["Trainer, padding-free, Liger"] = partial(build_peer, True, use_liger_kernel=True)
    token_count = finetune_lm.count_tokens(rows[_WARMUP_STEPS * batch_size :])
    title += f", {step_count - _WARMUP_STEPS} steps of {batch_size} rows"
    finetune_lm.compare_token_rates(title, builders, token_count, _WARMUP_STEPS, rounds=1)


def time_smol() -> None:
    directory = gpu.save_random_model("smol", "ForCausalLM")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        directory, dtype=torch.bfloat16
    ).cuda()
    compare_lora(
        "SmolLM2-135M", model, transformers.AutoTokenizer.from_pretrained(directory), 32, 22
    )


def time_viking() -> None:
    compare_lora("Viking shape", *gpu.build_viking_shape(), 8, 14, memory_limit="22GB")


def time_tiny() -> None:
    config = transformers.LlamaConfig(
        num_hidden_layers=1, hidden_size=16, intermediate_size=32, num_attention_heads=2,
        vocab_size=300, bos_token_id=None, eos_token_id=None,
    )  # fmt: skip
    tokenizer = transformers.AutoTokenizer.from_pretrained(finetune_lm.SMOL)
    tokenizer = tokenizer.train_new_from_iterator(["a"], config.vocab_size)
    compare_lora("Tiny", transformers.LlamaForCausalLM(config).bfloat16(), tokenizer, 2, 4, "22GB")


if __name__ == "__main__":
    has_gpu = torch.cuda.is_available()
    timing.main({"smol": time_smol, "viking": time_viking} if has_gpu else {"tiny": time_tiny})
