"""Perplexity of language models on a set of texts, and their ranking."""

import math
import re
from dataclasses import replace
from typing import Any

from hfkit import stats
from hfkit.engine.runner import ModelRunner
from hfkit.errors import InputError
from hfkit.evaluation.builder import build_model_system, build_result
from hfkit.inference.language_models import plan_windows
from hfkit.inference.likelihood import ScoredText, score_texts
from hfkit.inference.windows import CausalWindows, MaskedWindows
from hfkit.metrics.perplexity import get_metrics
from hfkit.progress import pluralize
from hfkit.results import Item, Result, deduplicate_names, describe_data
from hfkit.tasks.language_modeling import report, surprisal
from hfkit.tasks.language_modeling.inputs import PerplexityOptions

# Inputs within both limits also get a per-token report.
_MAX_DETAILED_TEXTS, _MAX_DETAILED_CHARS = 10, 3000
_TOP_K = 6  # more than are listed, since tokens that are partial UTF-8 characters are skipped


def score_model(runner: ModelRunner, texts: dict[int, str], options: PerplexityOptions) -> Result:
    """Return a Result with one system and no data description.

    The keys of `texts` are their row indices in the input, and become the items' ids.
    """
    name, tokenizer = runner.loaded.name, runner.loaded.tokenizer
    if options.eos is None:
        default_eos = getattr(runner.model.config, "hfkit", {}).get("end_token", False)
        options = replace(options, eos=default_eos)
    _check_options(runner, options)
    windows = plan_windows(runner, options.protocol, options.context, options.stride, options.bos)
    is_detailed = (
        len(texts) <= _MAX_DETAILED_TEXTS and sum(map(len, texts.values())) <= _MAX_DETAILED_CHARS
    )
    eos_id = tokenizer.eos_token_id if options.eos else None
    unk_id = tokenizer.unk_token_id if tokenizer.unk_token_id != tokenizer.eos_token_id else None
    top_k = _TOP_K if is_detailed else 0
    per_token = is_detailed or bool(options.surprisal)
    # The span of an unscored token identifies the characters to exclude from the counts.
    needs_spans = per_token or not windows.scores_every_token

    statistics, details, unk_text_count, long_text_count = {}, {}, 0, 0
    for scored in score_texts(
        runner, texts.values(), windows, eos_id, top_k, needs_spans, per_token
    ):
        statistics[scored.text] = _compute_statistics(scored, options)
        unk_text_count += unk_id in scored.ids.tolist()
        long_text_count += len(scored.ids) > windows.context
        if is_detailed and scored.spans is not None:
            details[scored.text] = scored

    items = [{"id": index, "text": text, **statistics[text]} for index, text in texts.items()]
    if not any(item["tokens"] for item in items):
        raise InputError(
            f"{name} has no token to score: without a BOS token, a text needs two tokens."
            if isinstance(windows, CausalWindows) and windows.start is None
            else f"The tokenizer of {name} produces no tokens for the text. Choose another model."
        )
    metrics = get_metrics(masked=not runner.causal)
    for key, values in stats.compute_item_values(metrics, items).items():
        for item, value in zip(items, values, strict=True):
            item[key] = value
    # The precision comes first in this task's signatures.
    settings = runner.precision.get_settings() | _get_window_settings(windows, options)
    system = build_model_system(runner, settings, items)
    detailed_texts = [details[text] for text in dict.fromkeys(texts.values()) if text in details]
    return build_result(
        "perplexity",
        {},
        [system],
        metrics=metrics,
        parts=report.build_report_parts(system, metrics, detailed_texts, tokenizer),
        notes=_build_notes(runner, windows, options, items, unk_text_count, long_text_count),
        seed=options.seed,
    )


def _check_options(runner: ModelRunner, options: PerplexityOptions) -> None:
    name, tokenizer = runner.loaded.name, runner.loaded.tokenizer
    if not runner.causal and options.requires_causal_lm:
        raise InputError(
            f"{name} is a masked language model, to which --no-bos, --eos, --stride and "
            "--protocol do not apply."
        )
    if options.eos and tokenizer.eos_token_id is None:
        raise InputError(f"{name} has no EOS token, so --eos cannot score one.")
    if options.surprisal and not tokenizer.is_fast:
        raise InputError(f"The tokenizer of {name} returns no offsets, which --surprisal requires.")


def _compute_statistics(scored: ScoredText, options: PerplexityOptions) -> Item:
    item = surprisal.count_scored_units(scored)
    if options.protocol == "lm-eval":  # lm-eval counts an empty word at a leading or trailing space
        item["words"] = len(re.split(r"\s+", scored.text))
    if options.surprisal:
        by_word = options.surprisal == "words"
        split_text = surprisal.split_into_words if by_word else surprisal.split_into_segments
        item["surprisal"] = [
            {
                "text": surprisal.get_segment_text(scored, segment).strip(None if by_word else ""),
                "tokens": len(segment.token_range),
                "nll": surprisal.sum_nats(scored, segment),
                "bits": surprisal.sum_bits(scored, segment),
            }
            for segment in split_text(scored)
        ]
    return item


def _get_window_settings(
    windows: CausalWindows | MaskedWindows, options: PerplexityOptions
) -> dict[str, Any]:
    if isinstance(windows, MaskedWindows):
        return {"context": windows.context, "protocol": "mask-each-token"}
    return {
        "context": windows.context,
        "stride": windows.stride,
        "start_token": windows.start is not None,
        "end_token": options.eos,
        "protocol": windows.protocol,
    }


def _build_notes(
    runner: ModelRunner,
    windows: CausalWindows | MaskedWindows,
    options: PerplexityOptions,
    items: list[Item],
    unk_text_count: int,
    long_text_count: int,
) -> list[str]:
    name, notes = runner.loaded.name, []
    if isinstance(windows, MaskedWindows):
        notes.append(
            f"{name} is a masked language model: it gets pseudo-perplexity, which is not "
            "comparable with a causal language model's perplexity."
        )
    elif windows.start is None and options.bos and options.protocol != "hf-guide":
        notes.append(f"{name} has no BOS token, so the first token of each text is not scored.")
    if unscored_count := sum(not item["tokens"] for item in items):
        notes.append(f"{name} had no token to score in {pluralize(unscored_count, 'text')}.")
    if long_text_count:
        notes.append(
            f"{name} scored {pluralize(long_text_count, 'long text')} with a sliding window."
        )
    if unk_text_count:
        notes.append(
            f"{name} has no token for some characters in {pluralize(unk_text_count, 'text')}. "
            "It is scored on its unknown token there, so its perplexity is underestimated."
        )
    vocab_size = len(runner.loaded.tokenizer)
    token_count, byte_count = (sum(item[key] for item in items) for key in ("tokens", "bytes"))
    bits_per_byte = math.log2(vocab_size) * token_count / max(1, byte_count)
    notes.append(
        f"Baseline for {name}: a uniform distribution has perplexity {vocab_size:,}, "
        f"{bits_per_byte:.2f} bits/byte."
    )
    return notes


def rank_models(
    results: list[Result], data_name: str, texts: list[str], notes: list[str], seed: int
) -> Result:
    """Merge one Result per model: causal models, then masked ones, each by bits per byte."""
    results = sorted(results, key=_get_sort_key)
    names = deduplicate_names([result.systems[0].name for result in results])
    systems = [
        replace(result.systems[0], name=name) for result, name in zip(results, names, strict=True)
    ]
    notes = list(notes)
    if len(systems) > 1:
        notes.append("Ranked by bits per byte: token perplexity depends on the tokenizer.")
        if len(texts) == 1:
            notes.append("A paired test needs several texts: use --split lines or paragraphs.")
    metrics = {**get_metrics(False), **get_metrics(True)}
    tables = [
        replace(table, page_only=rank > 0)
        for rank, result in enumerate(results)
        for table in result.tables
    ]
    return build_result(
        "perplexity",
        describe_data(data_name, texts),
        systems,
        tested_metrics={key: metrics[key] for key in metrics if key.endswith("bits_per_byte")},
        parts=[*tables, *(figure for result in results for figure in result.figures)],
        notes=notes + [note for result in results for note in result.notes],
        seed=seed,
    )


def _get_sort_key(result: Result) -> tuple[bool, float]:
    key = next(key for key in result.metrics if key.endswith("bits_per_byte"))
    return key != "bits_per_byte", result.metrics[key].value or 0
