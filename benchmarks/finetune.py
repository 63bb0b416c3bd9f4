"""Text classification: training against a default Trainer, and inference against pipeline."""

import tempfile
from functools import partial
from typing import Any

import pandas
import timing
import transformers

import hfkit
from hfkit.cli.process import configure_process
from hfkit.engine.loading.checkpoints import find_checkpoint
from hfkit.options import ModelOptions

DISTILBERT = "distilbert/distilbert-base-uncased"
STEP_COUNT = 20


def build_hfkit_trainer(model: str = DISTILBERT, **arguments: Any) -> Any:
    """Return hfkit's Trainer for SST-2. `arguments` are fields of TrainingArguments."""
    from hfkit.data.formats.tables import ReadOptions
    from hfkit.data.labeled import ColumnOptions, load_labeled_dataset
    from hfkit.data.load import load_dataset
    from hfkit.tasks.classification.train import prepare_run
    from hfkit.training.config import FinetuneConfig

    raw_dataset = load_dataset(timing.get_data_path("sentiment/sst2"), ReadOptions())
    dataset = load_labeled_dataset(raw_dataset, None, ColumnOptions([], [], {}), False, None, 0)
    checkpoint = find_checkpoint(model, ModelOptions())
    return prepare_run(FinetuneConfig("sentiment", dataset, checkpoint, arguments)).trainer


def time_training() -> None:
    """Time only train(), with no evaluation or saving. The allocator settings apply to all."""
    configure_process()
    settings = {
        "max_steps": STEP_COUNT, "save_strategy": "no", "seed": 0, "logging_steps": STEP_COUNT,
    }  # fmt: skip
    train_dataset = build_hfkit_trainer(**settings).train_dataset
    tokenizer = transformers.AutoTokenizer.from_pretrained(DISTILBERT)

    def build_peer_trainer(**overrides: Any) -> Any:
        arguments = transformers.TrainingArguments(
            tempfile.gettempdir(), per_device_train_batch_size=32, learning_rate=3e-5,
            warmup_steps=0.1, disable_tqdm=True, dataloader_pin_memory=False,
            **settings, **overrides,
        )  # fmt: skip
        model = transformers.AutoModelForSequenceClassification.from_pretrained(DISTILBERT)
        trainer = transformers.Trainer(
            model, arguments, train_dataset=train_dataset, processing_class=tokenizer
        )
        trainer.remove_callback(transformers.PrinterCallback)
        return trainer

    builders = {
        "hfkit": partial(build_hfkit_trainer, **settings),
        "Trainer, dynamic padding": build_peer_trainer,
        "Trainer, grouped by length": partial(
            build_peer_trainer, train_sampling_strategy="group_by_length"
        ),
    }
    trainers = {name: [build() for _ in range(3)] for name, build in builders.items()}

    def train_next(name: str) -> float:
        return trainers[name].pop().train().training_loss

    contenders = {name: partial(train_next, name) for name in trainers}
    title = f"DistilBERT, {STEP_COUNT} steps of 32 SST-2 rows"
    timing.compare_timings(title, contenders, timing.compute_max_absolute_error)


def time_prediction() -> None:
    table = pandas.read_csv(timing.get_data_path("sentiment/sst2/train.tsv"), sep="\t", quoting=3)
    texts = table["sentence"].drop_duplicates()[:5000].tolist()
    pipeline = transformers.pipeline("text-classification", f"{DISTILBERT}-finetuned-sst-2-english")

    def run_hfkit() -> list[float]:
        rows = hfkit.predict(texts, (pipeline.model, pipeline.tokenizer))
        return [row["p_POSITIVE"] for row in rows]

    def run_pipeline(batch_size: int) -> list[float]:
        rows = pipeline(texts, batch_size=batch_size)
        return [row["score"] if row["label"] == "POSITIVE" else 1 - row["score"] for row in rows]

    contenders = {"hfkit": run_hfkit}
    contenders |= {f"pipeline, batch {size}": partial(run_pipeline, size) for size in (8, 16)}
    timing.compare_timings(
        "Predicting 5,000 SST-2 rows", contenders, timing.compute_max_absolute_error, rounds=1
    )


def measure_quality(dataset_name: str) -> None:
    data_path = timing.get_data_path(f"sentiment/{dataset_name}")
    timing.time_training_command("hfkit", "finetune", "sentiment", "--data", data_path)


if __name__ == "__main__":
    dataset_names = "sst2", "sst2-sentences", "finnish-subtitles"
    quality_benchmarks = {name: partial(measure_quality, name) for name in dataset_names}
    timing.main({"training": time_training, "prediction": time_prediction, **quality_benchmarks})
