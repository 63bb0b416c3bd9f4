"""Language-model fine-tuning on Dolly: hfkit beside TRL, and beside Trainer with peft."""

import gc
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import peft
import timing
import torch
import transformers

from hfkit.cli.process import configure_process
from hfkit.data.formats.tables import ReadOptions
from hfkit.data.labeled import ColumnOptions
from hfkit.engine.layers import clone_with_shared_weights
from hfkit.engine.loading.checkpoints import resolve_checkpoint
from hfkit.options import ModelOptions
from hfkit.tasks.registry import TASKS
from hfkit.training.config import FinetuneConfig

SMOL = "HuggingFaceTB/SmolLM2-135M"
DOLLY = "instructions/dolly-en.jsonl.gz"
Rows = list[dict[str, Any]]


def build_hfkit_trainer(
    model: Any, tune: str, options: ModelOptions, limit: int | None = None, **arguments: Any
) -> Any:
    """Return hfkit's Trainer for Dolly. `arguments` are fields of TrainingArguments."""
    spec, columns = TASKS["sft"], ColumnOptions([], [], {})
    data = spec.load_splits(timing.get_data_path(DOLLY), None, columns, ReadOptions(), limit, 0)
    arguments |= {"seed": 0, "save_strategy": "no", "eval_strategy": "no"}
    model = resolve_checkpoint(model, options)
    return spec.train(
        FinetuneConfig("sft", data, model, arguments, tune=tune, options=options)
    ).trainer


def build_lora_trainer(model: Any, options: ModelOptions, batch_size: int, step_count: int) -> Any:
    """Return hfkit's LoRA Trainer on the first rows, in their order."""
    trainer = build_hfkit_trainer(
        model, "lora", options, 1200, per_device_train_batch_size=batch_size, max_steps=step_count,
        train_sampling_strategy="sequential", learning_rate=1e-4, logging_steps=1000,
    )  # fmt: skip
    trainer.train_dataset = trainer.train_dataset[: batch_size * step_count]
    return trainer


def to_stock_rows(rows: Rows) -> Rows:
    """Return the same tokens with unshifted labels, as transformers expects them."""
    return [
        {
            "input_ids": [*row["input_ids"].tolist(), int(row["labels"][-1])],
            "labels": [-100, *row["labels"].tolist()],
        }
        for row in rows
    ]


def add_lora(model: Any) -> Any:
    """Return a copy of `model` with the adapters that hfkit trains."""
    config = peft.LoraConfig(
        r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    return peft.get_peft_model(clone_with_shared_weights(model), config)


def get_peer_arguments(like: Any, batch_size: int) -> dict[str, Any]:
    """Return the fields for the optimizer steps of `like`, in passes of `batch_size` rows."""
    names = "learning_rate warmup_steps max_steps logging_steps bf16 use_cpu dataloader_pin_memory"
    return {name: getattr(like, name) for name in names.split()} | {
        "output_dir": tempfile.gettempdir(), "per_device_train_batch_size": batch_size,
        "gradient_accumulation_steps": like.per_device_train_batch_size // batch_size,
        "train_sampling_strategy": "sequential", "save_strategy": "no", "disable_tqdm": True,
        "logging_nan_inf_filter": False, "report_to": "none",
    }  # fmt: skip


def build_stock_trainer(
    model: Any, tokenizer: Any, rows: Rows, arguments: dict[str, Any], packed: bool = False
) -> Any:
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    if packed:
        is_flash = "flash" in model.config._attn_implementation
        collator = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=is_flash)
    model = add_lora(model)
    model.config.use_cache = False
    return transformers.Trainer(model, transformers.TrainingArguments(**arguments), collator, rows)


def build_trl_trainer(model: Any, tokenizer: Any, rows: Rows, arguments: dict[str, Any]) -> Any:
    import datasets
    import trl

    config = trl.SFTConfig(
        **arguments, activation_checkpointing=False, dataset_kwargs={"skip_prepare_dataset": True}
    )
    dataset = datasets.Dataset.from_list(rows)
    return trl.SFTTrainer(model, config, train_dataset=dataset, processing_class=tokenizer)


class StepClock(transformers.TrainerCallback):
    """Times the steps after the first `warmup_count`."""

    def __init__(self, warmup_count: int) -> None:
        self.warmup_count, self.start, self.seconds = warmup_count, 0.0, 0.0

    def on_step_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        if state.global_step == self.warmup_count:
            self.start = self.read_clock(args)

    def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        if state.global_step == state.max_steps:
            self.seconds = self.read_clock(args) - self.start

    def read_clock(self, args: Any) -> float:
        if args.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()


def compare_token_rates(
    title: str,
    builders: dict[str, Callable[[], Any]],
    token_count: int,
    warmup_count: int,
    rounds: int,
) -> None:
    """Print the median rate of each Trainer, whose timed steps have `token_count` real tokens."""
    print(f"\n### {title}\n\n| | Real tokens/s | hfkit is faster by | Mean loss | Peak GPU GB |")
    print("| --- | --: | --: | --: | --: |")
    rates: dict[str, list[float]] = {name: [] for name in builders}
    for round_index in range(rounds):
        for name, build_trainer in builders.items():
            gc.collect()
            if has_gpu := torch.cuda.is_available():
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats()
            trainer, clock = build_trainer(), StepClock(warmup_count)
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.add_callback(clock)
            loss = trainer.train().training_loss
            del trainer
            rates[name].append(token_count / clock.seconds)
            if round_index == rounds - 1:
                rate, hfkit_rate = (statistics.median(rates[key]) for key in (name, "hfkit"))
                peak = f"{torch.cuda.max_memory_reserved() / 1e9:.1f}" if has_gpu else "–"
                print(
                    f"| {name} | {rate:,.0f} | {hfkit_rate / rate:.2f}× | {loss:.4f} | {peak} |",
                    flush=True,
                )


def load_smol() -> tuple[Any, Any]:
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    return model, transformers.AutoTokenizer.from_pretrained(SMOL)


def time_lora(precision: str = "float32", rounds: int = 3) -> None:
    """Every Trainer takes the same steps of 8 rows. The allocator settings apply to all."""
    configure_process()
    build_hfkit = partial(build_lora_trainer, SMOL, ModelOptions("cpu", precision), 8, 2)
    trainer, (model, tokenizer) = build_hfkit(), load_smol()
    rows, token_count = to_stock_rows(trainer.train_dataset), count_tokens(trainer.train_dataset)
    single, padded = (get_peer_arguments(trainer.args, size) for size in (1, 8))
    builders = {
        "hfkit": build_hfkit,
        "TRL, single rows": lambda: build_trl_trainer(add_lora(model), tokenizer, rows, single),
        "Trainer, single rows": partial(build_stock_trainer, model, tokenizer, rows, single),
        "Trainer, padding-free": partial(build_stock_trainer, model, tokenizer, rows, padded, True),
        "Trainer, padded batches of 8": partial(
            build_stock_trainer, model, tokenizer, rows, padded
        ),
    }
    title = f"LoRA on SmolLM2-135M in {precision}, {token_count:,} tokens"
    compare_token_rates(title, builders, token_count, 0, rounds)


def count_tokens(rows: Rows) -> int:
    return sum(len(row["input_ids"]) for row in rows)


def compare_quality(limit: int | None = None) -> None:
    """Train one epoch on the same rows with each library's defaults, and score held-out rows."""
    configure_process()
    trainer = build_hfkit_trainer(SMOL, "auto", ModelOptions(), limit, num_train_epochs=1)
    model, tokenizer = load_smol()
    # TRL's default batch of 8 rows, in passes of one row, which are faster on a CPU.
    arguments = {
        "output_dir": tempfile.gettempdir(), "num_train_epochs": 1, "save_strategy": "no",
        "per_device_train_batch_size": 1, "gradient_accumulation_steps": 8, "disable_tqdm": True,
        "bf16": trainer.args.bf16, "use_cpu": trainer.args.use_cpu,
    }  # fmt: skip
    peer = build_trl_trainer(model, tokenizer, to_stock_rows(trainer.train_dataset), arguments)
    print(f"\n### Held-out response loss after {count_tokens(trainer.train_dataset):,} tokens\n")
    trainer.train()
    print(f"hfkit: {trainer.evaluate()['eval_nll']:.3f}", flush=True)
    peer.train()
    trainer.model.network.load_state_dict(model.state_dict())  # so that one scorer scores both
    print(f"TRL: {trainer.evaluate()['eval_nll']:.3f}")


def time_continued_pretraining() -> None:
    train, test = (timing.get_data_path(f"lm/fi_tdt-{split}.txt") for split in ("dev", "test"))
    timing.time_training_command("hfkit", "finetune", "lm", "--data", train, "--test", test)


if __name__ == "__main__":
    timing.main(
        {
            "lora": time_lora,
            "lora_bfloat16": partial(time_lora, "bfloat16"),
            "sft": compare_quality,
            "lm": time_continued_pretraining,
        }
    )
