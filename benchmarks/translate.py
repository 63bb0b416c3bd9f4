"""Translation: training against a default Seq2SeqTrainer, and decoding against generate."""

import runpy
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import peers
import timing
import transformers

import hfkit
from hfkit.cli.process import configure_process
from hfkit.options import ModelOptions

RECIPE = Path(__file__).parents[1] / "recipes/translate.py"
T5 = "google-t5/t5-small"
STEP_COUNT = 20
SHARED_ARGUMENT_NAMES = (
    "per_device_train_batch_size", "learning_rate", "label_smoothing_factor", "weight_decay",
)  # fmt: skip


def time_training() -> None:
    """Time only train(), with no evaluation or saving. The allocator settings apply to all."""
    from hfkit.inference.seq2seq import DecodingConfig
    from hfkit.tasks.seq2seq.train import prepare_run

    configure_process()
    pairs = hfkit.load_pairs(timing.get_data_path("translation/tatoeba-fi-en"))
    recipe = runpy.run_path(str(RECIPE))
    build_model = partial(recipe["build_model"], pairs.texts, recipe["SIZES"]["small"], 0)
    settings = {"max_steps": STEP_COUNT, "save_strategy": "no", "eval_strategy": "no"}

    def build_hfkit_trainer(**overrides: Any) -> Any:
        return prepare_run(
            pairs, build_model(), ModelOptions(), settings | overrides, None, DecodingConfig()
        ).trainer

    hfkit_trainer = build_hfkit_trainer()
    model, tokenizer = build_model()
    features = [
        {key: row[key].tolist() for key in ("input_ids", "labels")}
        for row in hfkit_trainer.train_dataset
    ]
    arguments = transformers.Seq2SeqTrainingArguments(
        tempfile.gettempdir(), disable_tqdm=True, dataloader_pin_memory=False, **settings,
        **{name: getattr(hfkit_trainer.args, name) for name in SHARED_ARGUMENT_NAMES},
    )  # fmt: skip
    collator = transformers.DataCollatorForSeq2Seq(tokenizer, model)
    peer_trainer = transformers.Seq2SeqTrainer(model, arguments, collator, features)
    peer_trainer.remove_callback(transformers.PrinterCallback)
    contenders = {
        "hfkit": hfkit_trainer.train,
        "hfkit, with AdamW": build_hfkit_trainer(optim="adamw_torch_fused").train,
        "Seq2SeqTrainer, random batches": peer_trainer.train,
    }
    # The batches differ, and so do the losses. The tests check that the loss function is equal.
    title = f"The default translation model, {STEP_COUNT} steps on Tatoeba"
    timing.compare_timings(title, contenders, None)


def time_decoding() -> None:
    configure_process()
    sources = timing.read_data_text("translation/multi30k/test_2016_flickr.en").splitlines()[:256]
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(T5)
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)

    def run_hfkit(texts: list[str], engine: str) -> list[str]:
        return list(hfkit.translate(texts, T5, target_lang="de", engine=engine))

    run_hfkit(sources[:1], "ctranslate2")  # converts and caches the model
    run_generate = partial(peers.translate_with_t5, model, tokenizer, "German", sources)
    contenders = {
        "hfkit, loading included": partial(run_hfkit, sources, "transformers"),
        "hfkit --engine ctranslate2, loading included": partial(run_hfkit, sources, "ctranslate2"),
        "generate, batches of 16": run_generate,
    }
    title = "t5-small, 256 Multi30k sentences, beam size 4; the difference counts lines"
    timing.compare_timings(title, contenders, timing.count_mismatches, rounds=2)


def measure_quality(dataset_name: str, *flags: str) -> None:
    data_path = timing.get_data_path(f"translation/{dataset_name}")
    timing.time_training_command("accelerate", "launch", RECIPE, "--data", data_path, *flags)


if __name__ == "__main__":
    timing.main(
        {
            "training": time_training,
            "decoding": time_decoding,
            "tatoeba": partial(measure_quality, "tatoeba-fi-en"),
            "multi30k": partial(measure_quality, "multi30k", "--source", "de", "--target", "en"),
        }
    )
