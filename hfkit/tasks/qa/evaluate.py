"""Evaluation of an extractive question answering model against gold answers and baselines."""

import re
from collections.abc import Sequence
from dataclasses import asdict, replace

from hfkit import stats
from hfkit.data.labeled import describe_examples, read_splits
from hfkit.data.language import normalize_word, resolve_language, split_sentences
from hfkit.evaluation.builder import (
    build_baseline_system,
    build_error_table,
    build_model_system,
    build_result,
    summarize_warnings,
)
from hfkit.evaluation.config import EvaluateConfig, build_overlap_warnings
from hfkit.inference.task_model import TaskModel, collect_with_progress
from hfkit.metrics.squad import METRICS, get_normalization_rules, score_answer
from hfkit.progress import truncate_text
from hfkit.results import Item, Result, Table
from hfkit.tasks.qa.data import QaExample, parse_squad, read_qa_examples
from hfkit.tasks.qa.model import QaDecodingConfig, answer_questions, load_qa_model

TASK = "qa"


def evaluate(config: EvaluateConfig) -> Result:
    """Score the predicted answers. By default the model may abstain if any gold answer is empty."""
    tables = config.read_test_tables("qa", parse_squad)
    split, examples, notes = next(
        read_splits(tables, lambda table: read_qa_examples(table, config.column_options))
    )
    language, language_notes = resolve_language(
        config.language, [example.texts[0] for example in examples]
    )
    abstain = config.abstain
    if abstain is None and not all(example.span for example in examples):
        abstain = True
    model, decoding_config = load_qa_model(config.model, config.options, abstain)
    notes += language_notes + build_overlap_warnings(split, examples, model)
    models = {model.runner.loaded.name: (model, decoding_config)}
    examples = config.subsample(examples, notes)
    return evaluate_qa(models, tables[split].name, examples, language, config.seed, notes)


def evaluate_qa(
    models: dict[str, tuple[TaskModel, QaDecodingConfig]],
    data_name: str,
    examples: list[QaExample],
    language: str,
    seed: int,
    notes: Sequence[str] = (),
) -> Result:
    """Score `models`, keyed by system name, and test the first against the others and baselines.

    `language` selects the normalization that is applied before answers are compared. `notes`
    precede the result's own.
    """
    metric_settings = {"answers": {"units": get_normalization_rules(language)}}
    systems, warnings = [], list[str]()
    for name, (model, decoding_config) in models.items():
        answers = collect_with_progress(
            model,
            answer_questions(model, decoding_config, (e.texts for e in examples)),
            len(examples),
        )
        warnings = warnings or summarize_warnings(answer.warnings for answer in answers)
        items = build_items(examples, [answer.text for answer in answers], language)
        for item, example, answer in zip(items, examples, answers, strict=True):
            item |= {
                "text": example.texts[0],
                "references": list(example.answers),
                "answer": answer.text,
                "confidence": answer.score,
                "windows": answer.window_count,
            }
        settings = asdict(decoding_config) | metric_settings["answers"] | metric_settings
        system = build_model_system(model.runner, settings, items, unsigned_keys=metric_settings)
        systems.append(replace(system, name=name))
    baselines = {"likeliest sentence": list(map(_predict_by_word_overlap, examples))}
    if not all(example.span for example in examples):
        baselines["no answer"] = [""] * len(examples)
    systems += [
        build_baseline_system(name, metric_settings, build_items(examples, texts, language))
        for name, texts in baselines.items()
    ]
    data, items = describe_examples(data_name, list(examples)), systems[0].items
    tables = [*_build_answerability_tables(examples, items), _list_errors(examples, items)]
    return build_result(
        TASK, data, systems, metrics=METRICS, parts=tables, notes=[*notes, *warnings], seed=seed
    )


def build_items(examples: Sequence[QaExample], answers: Sequence[str], language: str) -> list[Item]:
    """Return the exact match and F1 of each predicted answer."""
    normalization = get_normalization_rules(language)
    return [
        {"id": index, **score_answer(answer, example.answers, normalization)}
        for index, (example, answer) in enumerate(zip(examples, answers, strict=True))
    ]


def _predict_by_word_overlap(example: QaExample) -> str:
    """Return the sentence with the highest word overlap with the question, minus that overlap."""
    question, passage = example.texts
    question_words = set(re.findall(r"\w+", normalize_word(question)))
    sentences = [re.findall(r"\w+", normalize_word(text)) for text in split_sentences(passage)]
    best_words = max(sentences, key=lambda words: len(question_words & set(words)), default=[])
    return " ".join(word for word in best_words if word not in question_words)


def _build_answerability_tables(examples: list[QaExample], items: list[Item]) -> list[Table]:
    """Return the metrics of answerable and unanswerable questions, if the data has both."""
    rows = []
    for classes in sorted({example.classes for example in examples}):
        group = [item for item in items if examples[item["id"]].classes == classes]
        values = stats.compute_metric_values(METRICS, group).values()
        rows.append([*classes, len(group), *(round(value, 3) for value in values)])
    columns = ["kind", "questions", *(metric.label for metric in METRICS.values())]
    return [Table("Each kind of question", columns, rows)] if len(rows) > 1 else []


def _list_errors(examples: list[QaExample], items: list[Item]) -> Table:
    """List the answers without word overlap first, then the partial matches."""
    errors = [item for item in items if not item["exact_match"]]
    rows = [
        [
            examples[item["id"]].line,
            *(
                truncate_text(text, 200) or "(no answer)"
                for text in (item["text"], " | ".join(item["references"]), item["answer"])
            ),
            item["confidence"],
        ]
        for item in errors
    ]
    return build_error_table(
        ["line", "text", "answer", "predicted", "confidence"],
        rows,
        severities=[(item["f1"] == 0, item["confidence"]) for item in errors],
    )
