"""Translating or summarizing lines of text with an encoder-decoder model."""

import copy
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import transformers

from hfkit import progress, results
from hfkit.data.language import UNSPACED_LANGUAGES, split_sentences
from hfkit.data.language_pair import LanguagePair
from hfkit.engine import beam_search
from hfkit.engine.architectures import get_max_length
from hfkit.engine.backends.ctranslate2 import DecodeFunction, build_ctranslate2_decoder
from hfkit.engine.batching import iter_groups
from hfkit.engine.distributed import map_distributed
from hfkit.engine.loading.models import LoadedModel, load_model
from hfkit.engine.precision import FLOAT32, ErrorBound, call_with_fallback, measure_precision
from hfkit.engine.runner import ModelRunner, build_runner
from hfkit.engine.thread_pool import get_worker_count, run_batch_jobs
from hfkit.errors import InputError
from hfkit.inference.seq2seq_prompts import SOURCE, Seq2SeqPromptConfig, resolve_prompt_config
from hfkit.options import ModelOptions

_CHUNK_CHARACTERS = 50_000  # sorted by length together; more would delay the first output line
_MAX_BATCH_TOKENS = 12_000  # source tokens times beams, which determines the KV cache's size
_MAX_BATCH_LOGITS = 1 << 25
_MIN_ROWS_PER_WORKER = 64  # with fewer, a step is bound by reading weights, which each worker does
_DEFAULT_SUMMARY_LENGTH = 256  # tokens, for a generation config without max_length
_SAMPLE_LINE_COUNT = 32
# The error of a reduced precision is the fraction of outputs that differ from float32's.
_CHANGED_LINES_BOUND = ErrorBound(lambda a, b: np.array(list(map(operator.ne, a, b))), None)
# Warning templates, whose field is a count of lines.
_EMPTY_OUTPUT = "The model gave no output for {}."
_SPLIT_SOURCE = "Split {} that exceeded the model's input length."
_TRUNCATED_SOURCE = "Truncated {} to the model's maximum length, as in training."
_UNKNOWN_TOKEN = "The model has no token for some characters in {}."
_UNFINISHED = "The output for {} reached the length limit; the model may be repeating itself."


@dataclass(frozen=True)
class DecodingConfig:
    """The user's decoding options. A `prefix` of None selects the model's default."""

    beams: int = 4
    engine: str = "transformers"
    prefix: str | None = None


@dataclass(frozen=True)
class Seq2SeqModel:
    """A runner with the prompt and decoding settings of one direction."""

    runner: ModelRunner
    prompt_config: Seq2SeqPromptConfig
    decoding: DecodingConfig
    decode: DecodeFunction
    max_length: int  # source tokens
    split_above: int | None  # a source with more tokens is split; None truncates to `max_length`

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that affect the outputs, as results record them."""
        config, direction = self.runner.model.generation_config, self.prompt_config.direction
        return {
            "source": direction.source,
            "target": direction.target,
            "prefix": self.prompt_config.prefix.strip() or None,
            "engine": self.decoding.engine,
            **self.runner.precision.get_settings(),
            "beams": self.decoding.beams,
            "length_penalty": 1.0 if config.length_penalty is None else config.length_penalty,
            "no_repeat_ngram": config.no_repeat_ngram_size or None,
            "min_length": config.min_length or None,
            "max_length": _get_max_output_length(self, 0) if direction.summarize else "by-source",
            "split_above": self.split_above,
        }

    @property
    def signature(self) -> str:
        """The model's id and `settings` on one line."""
        return results.format_signature(self.runner.loaded.model_info, self.settings)


def load_seq2seq(model: Any, options: ModelOptions) -> LoadedModel:
    """Load `model` with its seq2seq LM head, or raise InputError for another architecture."""
    loaded = load_model(model, _get_auto_class, options)
    if not loaded.model.can_generate():
        raise InputError(f"Load {loaded.name} with AutoModelForSeq2SeqLM.")
    return loaded


def load_translator(
    model: Any,
    options: ModelOptions,
    direction: LanguagePair,
    decoding: DecodingConfig,
    texts: Sequence[str],
    for_training: bool = False,
) -> Seq2SeqModel:
    """Load `model` for decoding in `direction`.

    `texts` are source texts, for detecting the language and selecting the precision.
    `for_training` is set in the evaluation of a training run: `direction` may then be new to the
    model, and a long text to summarize is truncated as in training.
    """
    if decoding.engine == "ctranslate2" and options.precision not in ("auto", FLOAT32):
        raise InputError(f"--engine ctranslate2 computes in float32, not {options.precision}.")
    loaded = load_seq2seq(model, options)
    prompt_config = resolve_prompt_config(loaded, direction, decoding.prefix, texts, for_training)
    runner = build_runner(loaded, False, options, pack=False)
    decode: DecodeFunction = partial(_decode_in_batches, runner)
    if decoding.engine == "ctranslate2":
        decode = build_ctranslate2_decoder(model, prompt_config.tokenizer, runner.device, options)
    tokenizer, saved_settings = loaded.tokenizer, getattr(loaded.model.config, "hfkit", {})
    max_length = min(get_max_length(loaded.model, tokenizer), tokenizer.model_max_length)
    if prompt_config.direction.summarize:
        split_above = None if for_training else max_length
    else:  # a translation can be twice as long as its source, and must also fit
        split_above = saved_settings.get("split_above") or max_length // 2
    translator = Seq2SeqModel(runner, prompt_config, decoding, decode, max_length, split_above)
    sample = [text.strip() for text in texts[:: 1 + len(texts) // _SAMPLE_LINE_COUNT]]
    measure_precision(
        runner.precision, partial(_translate_chunk, translator, sample), _CHANGED_LINES_BOUND
    )
    return translator


def translate_lines(
    translator: Seq2SeqModel,
    lines: Iterable[str],
    add_note: Callable[[str], object],
    total: int | None = None,
) -> Iterator[str]:
    """Yield one output for each of `lines`, in order. `total` is their count, for the progress bar.

    After the last output, `add_note` is called with each warning and its line count.
    """
    warning_counts, runner = Counter[str](), translator.runner
    translate = partial(_translate_chunk, translator)
    outputs = map_distributed(translate, map(str.strip, lines), runner.device, _CHUNK_CHARACTERS)
    with progress.show_progress_bar(f"Translating with {runner.loaded.name}", total) as advance:
        for output, warnings in outputs:
            warning_counts.update(warnings)
            advance(1)
            yield output
    for note in progress.format_warning_counts(warning_counts, "line"):
        add_note(note)


def _get_auto_class(name: str, config: Any) -> Any:
    architecture = (config.architectures or [config.model_type])[0]
    is_supported = type(config) in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
    if not config.is_encoder_decoder or not is_supported or "Classification" in architecture:
        raise InputError(
            f"{name} is a {architecture}, not a translator. Choose an encoder-decoder model, "
            "such as google-t5/t5-small."
        )
    return transformers.AutoModelForSeq2SeqLM


def _translate_chunk(translator: Seq2SeqModel, lines: list[str]) -> list[tuple[str, list[str]]]:
    """Return each line's output, and the warning templates that apply to the line."""
    if not any(lines):
        return [("", [])] * len(lines)
    tokenizer = translator.prompt_config.tokenizer
    line_ids = translator.prompt_config.encode(lines, SOURCE)
    line_segments = [
        _split_source(translator, line, ids) for line, ids in zip(lines, line_ids, strict=True)
    ]
    sources = {ids.tobytes(): ids for segments in line_segments for ids in segments}
    # Each limit depends only on its source, so an output does not depend on the rest of the batch.
    max_lengths = [_get_max_output_length(translator, len(ids)) for ids in sources.values()]
    config = _build_generation_config(translator)
    output_ids = translator.decode(list(sources.values()), max_lengths, config)
    texts = tokenizer.batch_decode(output_ids, skip_special_tokens=True)
    outputs = {key: " ".join(text.split()) for key, text in zip(sources, texts, strict=True)}
    unfinished_keys = {
        key
        for key, ids, max_length in zip(sources, output_ids, max_lengths, strict=True)
        if len(ids) >= max_length - 1 and ids[-1] != tokenizer.pad_token_id
    }
    separator = "" if translator.prompt_config.direction.codes[1] in UNSPACED_LANGUAGES else " "
    translations = []
    for ids, segments in zip(line_ids, line_segments, strict=True):
        keys = [segment.tobytes() for segment in segments]
        text = separator.join(filter(None, (outputs[key] for key in keys)))
        conditions = {
            _EMPTY_OUTPUT: bool(segments) and not text,
            _SPLIT_SOURCE: len(segments) > 1,
            _TRUNCATED_SOURCE: len(segments) == 1 and len(segments[0]) < len(ids),
            _UNKNOWN_TOKEN: tokenizer.unk_token_id in ids,
            _UNFINISHED: not unfinished_keys.isdisjoint(keys),
        }
        translations.append((text, [warning for warning, applies in conditions.items() if applies]))
    return translations


def _split_source(translator: Seq2SeqModel, text: str, ids: np.ndarray) -> list[np.ndarray]:
    """Split a long `text` into sentences, and a sentence over `max_length` into halves."""
    prompt_config = translator.prompt_config
    if len(ids) <= (translator.split_above or translator.max_length):
        return [ids] if text else []
    if translator.split_above is None or len(text) < 2:
        return prompt_config.encode([text], SOURCE, translator.max_length)
    spans = split_sentences(text)
    if len(spans) < 2 and len(ids) <= translator.max_length:
        return [ids]
    if len(spans) < 2 or prompt_config.direction.summarize:  # a summary needs maximal context
        units = spans if len(spans) > 1 else re.findall(r"\S+", text)
        middle = len(units) // 2
        halves = [" ".join(units[:middle]), " ".join(units[middle:])]
        spans = halves if middle else [text[: len(text) // 2], text[len(text) // 2 :]]
    return [
        segment
        for span, span_ids in zip(spans, prompt_config.encode(spans, SOURCE), strict=True)
        for segment in _split_source(translator, span, span_ids)
    ]


def _get_max_output_length(translator: Seq2SeqModel, source_length: int) -> int:
    model = translator.runner.model
    if translator.prompt_config.direction.summarize:
        max_length = model.generation_config.max_length or _DEFAULT_SUMMARY_LENGTH
    else:  # a power of two, because CTranslate2 can only batch sources with equal limits
        max_length = 1 << (2 * source_length + 15).bit_length()
    return min(max_length, get_max_length(model, translator.prompt_config.tokenizer))


def _build_generation_config(translator: Seq2SeqModel) -> Any:
    config = copy.deepcopy(translator.runner.model.generation_config)
    vars(config).update(
        num_beams=translator.decoding.beams,
        decoder_start_token_id=translator.prompt_config.decoder_start_token_id,
        forced_bos_token_id=translator.prompt_config.forced_bos_token_id,
        pad_token_id=translator.prompt_config.tokenizer.pad_token_id,
        max_new_tokens=None,
        do_sample=False,
        use_cache=True,
        num_return_sequences=1,
        cache_implementation=None,
    )
    return config


def _decode_in_batches(
    runner: ModelRunner, sources: Sequence[np.ndarray], max_lengths: Sequence[int], config: Any
) -> list[list[int]]:
    order = sorted(range(len(sources)), key=lambda index: len(sources[index]))
    # A source counts as at least this long, so that the logits bound a batch of short texts.
    min_length = _MAX_BATCH_TOKENS * runner.model.config.vocab_size // _MAX_BATCH_LOGITS
    outputs: dict[int, list[int]] = {}

    def get_cost(index: int) -> int:
        return config.num_beams * max(min_length, len(sources[index]))

    def decode_batch(indices: list[int]) -> None:
        output_ids = beam_search.generate_with_beams(
            runner,
            [sources[index] for index in indices],
            [max_lengths[index] for index in indices],
            config,
        )
        outputs.update(zip(indices, output_ids, strict=True))

    worker_count = get_worker_count(runner, len(sources[order[-1]]))
    if len(sources) * config.num_beams < worker_count * _MIN_ROWS_PER_WORKER:
        worker_count = 1
    total_cost = sum(map(get_cost, order))
    # Concurrent batches share the budget of _MAX_BATCH_TOKENS.
    batch_count = worker_count * -(-total_cost // _MAX_BATCH_TOKENS)
    batches = iter_groups(order, get_cost, -(-total_cost // batch_count))
    jobs = [(sum(map(get_cost, batch)), partial(decode_batch, batch)) for batch in batches]
    call_with_fallback(runner.precision, lambda: run_batch_jobs(runner, jobs, worker_count))
    return [outputs[index] for index in range(len(sources))]
