"""Instruction tuning: the loss covers only the responses, under the model's chat template."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from hfkit import progress
from hfkit.data.conversations import ASSISTANT, Conversation
from hfkit.data.formats.tables import to_list
from hfkit.engine.architectures import get_max_positions
from hfkit.engine.batching import iter_groups
from hfkit.engine.chat_template import ChatTemplate, EncodedChat, select_chat_template
from hfkit.engine.distributed import map_distributed
from hfkit.engine.runner import ModelRunner
from hfkit.errors import InputError
from hfkit.evaluation.builder import build_model_system, build_result
from hfkit.inference.generation import SamplingConfig, sample_texts
from hfkit.inference.language_models import MAX_DEFAULT_CONTEXT, is_masked
from hfkit.inference.likelihood import ScoredText, launch_windows
from hfkit.inference.windows import Window
from hfkit.metrics.perplexity import LOSS, get_metrics
from hfkit.results import Figure, Item, Result, System, Table, describe_data
from hfkit.tasks.language_modeling.finetuning import train
from hfkit.training.audit import AuditOptions
from hfkit.training.config import FinetuneConfig
from hfkit.training.cuda_graphs import IGNORE_INDEX
from hfkit.training.model_card import ModelCardUsage
from hfkit.training.spec import PreparedRun, Row

_RELATIVE_RATE = 1e-3
_GROUP_CHARACTERS = 200_000  # tokenized or scored at once, which bounds the memory
# The number of sample completions and their tokens. A streamed model reads its weights per token.
_SAMPLES, _STREAMED_SAMPLES = (3, 64), (1, 8)
_METRICS = {"loss": LOSS} | {
    key: get_metrics(False)[key] for key in ("perplexity", "bits_per_byte")
}
_USAGE = """from transformers import pipeline

chat = pipeline("text-generation", MODEL_PATH)
print(chat([{"role": "user", "content": "…"}])[0]["generated_text"][-1]["content"])"""


def prepare_run(config: FinetuneConfig) -> PreparedRun:
    """Render the conversations of `config`, and build the Trainer for a copy of its model."""
    model, max_length = train.load_model(config)
    name, tokenizer, network = model.loaded.name, model.loaded.tokenizer, model.network
    if is_masked(network.config):
        raise InputError(f"{name} is an encoder, which cannot generate. Use hfkit finetune lm.")
    stop_ids = to_list(network.generation_config.eos_token_id)
    template, notes = select_chat_template(tokenizer, stop_ids), []
    if not tokenizer.chat_template or template.source != tokenizer.get_chat_template():
        tokenizer.chat_template = template.source
        notes.append(f"{name} is a base model, so it gets a chat template that needs no new token.")
    network.generation_config.eos_token_id = list(
        dict.fromkeys([*stop_ids, *template.end_of_turn_ids])
    )
    train_rows, truncated_count = build_rows(template, config.data.train, max_length)
    validation_rows, _ = build_rows(template, config.data.validation, max_length)
    if not train_rows:
        raise InputError(f"No response starts within {max_length} tokens. Raise --max-length.")
    if skipped_count := len(config.data.train) - len(train_rows):
        notes.append(
            f"Skipped {progress.pluralize(skipped_count, 'training row')} whose response starts "
            f"after {max_length} tokens. --max-length raises the limit."
        )
    checks = [("training rows with no response in the limit", skipped_count, "skipped")]
    return train.build_language_model_trainer(
        config,
        model,
        max_length,
        train_rows,
        validation_rows,
        relative_rate=_RELATIVE_RATE,
        evaluate=partial(_evaluate, config, template),
        audit=AuditOptions(config.language, truncated_count, checks),
        usage=ModelCardUsage("text-generation", _USAGE),
        notes=notes,
        figures=[_render_example(tokenizer, train_rows)],
    )


def build_rows(
    template: ChatTemplate, examples: Sequence[Any], max_length: int
) -> tuple[list[Row], int]:
    """Return the rows that have a response within `max_length`, and how many are truncated."""
    rows, truncated_count = [], 0
    for group in iter_groups(examples, lambda e: len(str(e.conversation)), _GROUP_CHARACTERS):
        for chat in template.encode([example.conversation for example in group]):
            window = _build_window(chat, max_length)
            if len(window.ids):
                labels = np.full(len(window.ids), IGNORE_INDEX, np.int32)
                labels[window.output_positions] = chat.ids[window.target_positions]
                rows.append({"input_ids": window.ids, "labels": labels})
                truncated_count += bool(chat.response_mask[max_length + 1 :].any())
    return rows, truncated_count


def _build_window(chat: EncodedChat, max_length: int) -> Window:
    """The inputs stop before the last response token that `max_length` inputs can predict."""
    positions = np.flatnonzero(chat.response_mask[1 : max_length + 1])
    return Window(chat.ids[: positions.max(initial=-1) + 1], positions, positions + 1)


def _render_example(tokenizer: Any, rows: list[Row]) -> Figure:
    """Decode a short row of the training data, with its labels highlighted."""
    row = min(rows[:10], key=lambda row: abs(len(row["labels"]) - 60))
    ids = [*row["input_ids"].tolist(), int(row["labels"][-1])]
    is_label = [False, *(row["labels"] != IGNORE_INDEX)]
    segments, start, end = [], 0, 0
    for is_supervised, run in groupby(is_label):
        end += len(list(run))
        text = tokenizer.decode(ids[:end])  # a suffix alone can lose its leading space
        segments.append([text[start:], 1 if is_supervised else None])
        start = len(text)
    data = {"lines": [segments], "unit": "", "max": 2}
    return Figure("text", "A training row, with the supervised tokens highlighted", data)


def _evaluate(
    config: FinetuneConfig, template: ChatTemplate, compare_models: train.CompareModels
) -> Result:
    """Score the test responses under both models, with the same template, and sample from both."""
    examples: list[Any] = config.data.test
    chats = template.encode([example.conversation for example in examples])
    prompts = sorted(map(_get_first_prompt, examples[:20]), key=lambda c: len(str(c.messages)))

    def run_model(runner: ModelRunner) -> tuple[System, list[str]]:
        context = min(get_max_positions(runner.model) or MAX_DEFAULT_CONTEXT, MAX_DEFAULT_CONTEXT)
        items = _score_responses(runner, chats, context)
        system = build_model_system(runner, {"protocol": "responses", "context": context}, items)
        return system, _sample_completions(runner, template, prompts, context)

    (after, completions), (before, base_completions) = compare_models(run_model)
    context = after.settings["context"]
    notes = ["The metrics cover only the responses and their end-of-turn tokens."]
    if long_count := sum(bool(chat.response_mask[context + 1 :].any()) for chat in chats):
        rows = progress.pluralize(long_count, "test row")
        notes.append(f"Scored only the first {context:,} tokens of {rows}.")
    samples = [
        [progress.truncate_text(prompt.messages[-1]["content"], 300), *texts]
        for prompt, *texts in zip(prompts, base_completions, completions, strict=False)
    ]
    return build_result(
        "perplexity",
        describe_data(config.data.test_name, [chat.text for chat in chats]),
        [after, replace(before, name=train.BASE_SYSTEM_NAME)],
        metrics=_METRICS,
        tested_metrics={"loss": LOSS},
        parts=[Table("Sample completions", ["prompt", "before", "after"], samples)],
        notes=notes,
        seed=config.seed,
    )


def _get_first_prompt(example: Any) -> Conversation:
    messages = example.conversation.messages
    roles = [message["role"] for message in messages] + [ASSISTANT]
    return replace(example.conversation, messages=messages[: roles.index(ASSISTANT, 1)])


def _score_responses(runner: ModelRunner, chats: list[EncodedChat], context: int) -> list[Item]:
    chats_by_text = {chat.text: chat for chat in chats}

    def score_group(texts: list[str]) -> list[Item]:
        group = [chats_by_text[text] for text in texts]
        pairs = [
            (
                ScoredText("", c.ids, None, np.zeros(len(c.ids)), c.ids[:0]),
                _build_window(c, context),
            )
            for c in group
        ]
        launch_windows(runner, [pair for pair in pairs if len(pair[1].ids)], 0, lambda _: None)()
        advance(len(texts))
        return [
            {
                "nll": float(scored.nll.sum()),
                "tokens": len(window.target_positions),
                "bytes": len(
                    _decode_response(runner, scored.ids[window.target_positions]).encode()
                ),
            }
            for scored, window in pairs
        ]

    with progress.show_progress_bar(f"Scoring with {runner.loaded.name}", len(chats)) as advance:
        texts = (chat.text for chat in chats)
        items = map_distributed(score_group, texts, runner.device, _GROUP_CHARACTERS // 10)
        return [{"id": index, **item} for index, item in enumerate(items)]


def _decode_response(runner: ModelRunner, ids: Any) -> str:
    return runner.loaded.tokenizer.decode(ids, skip_special_tokens=True)


def _sample_completions(
    runner: ModelRunner, template: ChatTemplate, prompts: list[Conversation], context: int
) -> list[str]:
    count, length = _STREAMED_SAMPLES if runner.workspace.streamed_weights else _SAMPLES
    completions = []
    for chat in template.encode(prompts[:count], add_generation_prompt=True):
        if len(chat.ids) >= context:
            break
        sampling = SamplingConfig(min(length, context - len(chat.ids)), 0, None, 1, 0)
        [text] = sample_texts(runner, chat.ids.tolist(), 1, sampling)
        completions.append(text[len(_decode_response(runner, chat.ids)) :].strip())
    return completions
