"""NER training against a default Trainer, and question answering against a plain loop."""

import json
import tempfile
from functools import partial
from typing import Any

import peers
import timing
import transformers

import hfkit
from hfkit.cli.process import configure_process
from hfkit.engine.loading.checkpoints import find_checkpoint
from hfkit.options import ModelOptions

DISTILBERT = "distilbert/distilbert-base-uncased"
QA_MODEL = "distilbert/distilbert-base-cased-distilled-squad"
STEP_COUNT = 15


def build_hfkit_trainer(**arguments: Any) -> Any:
    """Return hfkit's Trainer for WNUT-17. `arguments` are fields of TrainingArguments."""
    from hfkit.data.formats.tables import ReadOptions
    from hfkit.data.labeled import ColumnOptions
    from hfkit.data.load import load_dataset
    from hfkit.tasks.ner.conll import parse_conll
    from hfkit.tasks.ner.data import load_ner_dataset
    from hfkit.tasks.ner.train import prepare_run
    from hfkit.training.config import FinetuneConfig

    read_options = ReadOptions(custom_parser=parse_conll)
    raw_dataset = load_dataset(timing.get_data_path("tasks/wnut17"), read_options)
    dataset = load_ner_dataset(raw_dataset, None, ColumnOptions([], [], {}), None, 0)
    checkpoint = find_checkpoint(DISTILBERT, ModelOptions())
    return prepare_run(FinetuneConfig("ner", dataset, checkpoint, arguments)).trainer


def time_training() -> None:
    """Time only train(), with no evaluation or saving. The allocator settings apply to all."""
    configure_process()
    settings = {"max_steps": STEP_COUNT, "save_strategy": "no", "seed": 0}
    hfkit_trainer = build_hfkit_trainer(**settings)
    label_count = hfkit_trainer.model.config.num_labels
    features = [
        row | {"labels": [label if label < label_count else -100 for label in row["labels"]]}
        for row in hfkit_trainer.train_dataset
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained(DISTILBERT)

    def build_peer_trainer(**overrides: Any) -> Any:
        arguments = transformers.TrainingArguments(
            tempfile.gettempdir(), per_device_train_batch_size=16, disable_tqdm=True,
            dataloader_pin_memory=False, **settings, **overrides,
        )  # fmt: skip
        model = transformers.AutoModelForTokenClassification.from_pretrained(
            DISTILBERT, num_labels=label_count
        )
        collator = transformers.DataCollatorForTokenClassification(tokenizer)
        trainer = transformers.Trainer(model, arguments, collator, features)
        trainer.remove_callback(transformers.PrinterCallback)
        return trainer

    grouped_trainer = build_peer_trainer(train_sampling_strategy="group_by_length")
    contenders = {
        "hfkit": hfkit_trainer.train,
        "Trainer, dynamic padding": build_peer_trainer().train,
        "Trainer, grouped by length": grouped_trainer.train,
    }
    # The tests check that the loss and the gradients equal those of a padded batch.
    title = f"DistilBERT, {STEP_COUNT} steps of 16 WNUT-17 rows"
    timing.compare_timings(title, contenders, None, rounds=2)


def time_xquad() -> None:
    configure_process()
    path = timing.get_data_path("tasks/xquad.en.json")
    rows = [
        {"question": entry["question"], "context": paragraph["context"]}
        for article in json.loads(path.read_bytes())["data"]
        for paragraph in article["paragraphs"]
        for entry in paragraph["qas"]
    ]

    def run_hfkit() -> list[str]:
        result = hfkit.evaluate(QA_MODEL, path)
        print(result.to_markdown())
        return [item["answer"] for item in result.items]

    contenders = {
        "hfkit, loading included": run_hfkit,
        "a plain loop": partial(peers.build_answers_peer(QA_MODEL), rows),
    }
    title = "XQuAD English; the difference counts answers"
    timing.compare_timings(title, contenders, timing.count_mismatches, rounds=1)


def measure_quality(dataset_name: str) -> None:
    data_path = timing.get_data_path(f"tasks/{dataset_name}")
    timing.time_training_command("hfkit", "finetune", "ner", "--data", data_path)


if __name__ == "__main__":
    quality_benchmarks = {name: partial(measure_quality, name) for name in ("wnut17", "turku-ner")}
    timing.main({"training": time_training, "xquad": time_xquad, **quality_benchmarks})
