"""Evaluation of a causal language model on multiple choice questions or minimal pairs."""

from collections import defaultdict
from itertools import chain, islice
from typing import Any

import numpy as np

from hfkit import stats
from hfkit.data.fewshot import select_fewshot_examples
from hfkit.data.labeled import describe_examples
from hfkit.data.language import resolve_language
from hfkit.engine.chat_template import ChatTemplate
from hfkit.engine.loading.checkpoints import get_architecture
from hfkit.errors import InputError
from hfkit.evaluation.builder import (
    build_baseline_system,
    build_error_table,
    build_model_system,
    build_result,
)
from hfkit.evaluation.config import EvaluateConfig
from hfkit.inference.continuations import compute_log_likelihoods, select_choice_precision
from hfkit.inference.generation import iter_chat_prompts
from hfkit.inference.language_models import load_language_model, plan_windows
from hfkit.metrics.multiple_choice import METRICS
from hfkit.progress import pluralize, truncate_text
from hfkit.results import Figure, Item, Result, Table
from hfkit.tasks.multiple_choice import prompts
from hfkit.tasks.multiple_choice.data import MultipleChoiceExample
from hfkit.tasks.multiple_choice.subjects import load_choice_dataset

TASK = "choice"
_SEQ2SEQ_SUFFIXES = ("ForConditionalGeneration", "MTModel")


def evaluate(config: EvaluateConfig) -> Result:
    """Predict the choice with the highest log-likelihood, and test the accuracy against chance."""
    architecture = get_architecture(config.model)
    if architecture.endswith(("ForMaskedLM", "ForPreTraining", *_SEQ2SEQ_SUFFIXES)):
        raise _build_architecture_error(getattr(config.model, "name", "The model"), architecture)
    data_name, examples, fewshot_pool, notes = load_choice_dataset(
        config.data, config.read_options, config.column_options, config.shots
    )
    has_questions = any(example.texts[0].strip() for example in examples)  # else minimal pairs
    chat, system = map(config.task_options.get, ("chat", "system"))
    if not has_questions and (config.shots or config.prompt or chat):
        raise InputError("Minimal pairs have no prompt, so omit --shots, --prompt and --chat.")
    if system and not chat:
        raise InputError("In multiple choice, --system needs --chat.")
    texts = [" ".join(example.texts) for example in examples]
    language, language_notes = resolve_language(config.language, texts)
    examples, fewshot_examples = select_fewshot_examples(
        examples, fewshot_pool, config.shots, config.seed, notes
    )
    style = prompts.select_style(config.prompt, examples + fewshot_pool, notes)
    examples = config.subsample(examples, notes)
    runner = load_language_model(config.model, None, config.options)
    if not runner.causal:
        raise _build_architecture_error(runner.loaded.name, "masked language model")

    formatted = [prompts.format_prompt(example, style, language) for example in examples]
    prompt_ids, separator = None, " "
    if chat:
        conversations = [
            prompts.build_conversation(e, fewshot_examples[e.subject], style, language, system)
            for e in examples
        ]
        chats = list(iter_chat_prompts(ChatTemplate(runner.loaded.tokenizer), conversations))
        full_prompts, prompt_ids = [text for text, _ in chats], dict(chats)
        separator = " " if full_prompts[0].endswith(":") else ""  # as in "Assistant:"
    else:
        prefixes = {
            subject: prompts.build_fewshot_prefix(
                subject, fewshot_examples[subject], style, language
            )
            for subject in {example.subject for example in examples}
            if has_questions
        }
        full_prompts = [
            prefixes.get(example.subject, "") + prompt
            for example, (prompt, _) in zip(examples, formatted, strict=True)
        ]
    requests_by_question = [
        [(prompt, separator + text) for text in continuations]
        for prompt, (_, continuations) in zip(full_prompts, formatted, strict=True)
    ]
    requests = list(chain(*requests_by_question))
    context = plan_windows(runner, "lm-eval", None, None, True).context
    select_choice_precision(runner, requests_by_question, context, prompt_ids)
    outputs = iter(compute_log_likelihoods(runner, requests, context, prompt_ids))
    items, truncated_count = [], 0
    for index, (example, (_, continuations)) in enumerate(zip(examples, formatted, strict=True)):
        log_likelihoods, is_truncated = zip(*islice(outputs, len(continuations)), strict=True)
        items.append(_build_item(index, example, np.array(log_likelihoods), continuations))
        truncated_count += any(is_truncated)
    if truncated_count:
        notes.append(
            f"Truncated the start of {pluralize(truncated_count, 'prompt')}, "
            f"to fit in {context:,} tokens."
        )

    settings: dict[str, Any] = {"context": context}
    parts = [*_build_subject_report(items, config.seed), _list_errors(examples, items)]
    if has_questions:
        settings = {"prompt": style, "shots": config.shots, "language": language} | settings
        settings |= {"chat": True, "system": system and repr(system)} if chat else {}
        prompt_lines = [[line] for line in requests[0][0].split("\n")]
        parts.append(Table("The first prompt", ["text"], prompt_lines, page_only=True))
        notes += language_notes
    chance_items = [
        {"id": index} | dict.fromkeys(("right", "right_normalized"), 1 / (len(example.texts) - 1))
        for index, example in enumerate(examples)
    ]
    systems = [
        build_model_system(runner, settings, items),
        build_baseline_system("chance", {}, chance_items),
    ]
    data = describe_examples(data_name, list(examples))
    return build_result(
        TASK, data, systems, metrics=METRICS, parts=parts, notes=notes, seed=config.seed
    )


def _build_architecture_error(model_name: str, architecture: str) -> InputError:
    next_step = (
        "Score a translation model with: hfkit translate --model NAME --file FILE --ref REF"
        if architecture.endswith(_SEQ2SEQ_SUFFIXES)
        else "Train a classifier from it with: hfkit finetune classify --model NAME --data FILE"
    )
    return InputError(
        f"{model_name} is a {architecture}, not a classifier, NER model, question answering "
        f"model or causal language model. {next_step}"
    )


def _build_item(
    index: int, example: MultipleChoiceExample, scores: np.ndarray, continuations: list[str]
) -> Item:
    scores_per_char = scores / [len(text) for text in continuations]
    return {
        "id": index,
        "subject": example.subject,
        "text": example.texts[0] or example.texts[1],
        "label": example.gold_index,
        "prediction": int(scores.argmax()),
        "log_likelihoods": scores.tolist(),
        "right": _compute_accuracy(scores, example.gold_index),
        "right_normalized": _compute_accuracy(scores_per_char, example.gold_index),
    }


def _compute_accuracy(scores: np.ndarray, gold_index: int) -> float:
    """Divide 1 among tied choices: argmax would favor the gold sentence of a minimal pair."""
    is_best = scores == scores.max()
    return float(is_best[gold_index] / is_best.sum())


def _build_subject_report(items: list[Item], seed: int) -> list[Table | Figure]:
    groups = defaultdict(list)
    for item in items:
        groups[item["subject"]].append(item)
    if len(groups) < 2:
        return []
    rows, accuracies = [], {}
    for subject, group in groups.items():
        estimates = stats.bootstrap_metrics(METRICS, group, seed)
        values = (round(estimate.value or 0, 3) for estimate in estimates.values())
        rows.append([subject, len(group), *values])
        accuracies[subject] = estimates["accuracy"]
    columns = ["subject", "rows", *(metric.label for metric in METRICS.values())]
    return [
        Table("Each subject", columns, rows),
        Figure.from_estimates("Accuracy by subject", accuracies),
    ]


def _list_errors(examples: list[MultipleChoiceExample], items: list[Item]) -> Table:
    rows: list[list[Any]] = []
    for example, item in zip(examples, items, strict=True):
        if margin := max(item["log_likelihoods"]) - item["log_likelihoods"][example.gold_index]:
            question, *choices = example.texts
            texts = question, choices[example.gold_index], choices[item["prediction"]]
            cells = (truncate_text(text, 120) for text in texts)
            rows.append([example.line, *cells, round(margin, 2)])
    columns = ["line", "text", "label", "predicted", "by nats"]
    if not any(row[1] for row in rows):  # minimal pairs have no question
        columns, *rows = ([row[0], *row[2:]] for row in (columns, *rows))
    return build_error_table(columns, rows)
