"""Training a translation or summarization model: the two calls of recipes/translate.py."""

from dataclasses import replace
from typing import Any

from hfkit.api.inputs import parse_input_options
from hfkit.api.translate import DEFAULT_BEAMS, check_beams
from hfkit.data.language_pair import LanguagePair
from hfkit.data.load import load_dataset, read_or_default
from hfkit.engine.loading.checkpoints import list_dependencies, resolve_checkpoint
from hfkit.errors import InputError
from hfkit.options import (
    INPUT_KEYWORDS,
    MODEL_KEYWORDS,
    TRAINING_KEYWORDS,
    ModelOptions,
    TrainingOptions,
    accept_keywords,
    build_options,
)
from hfkit.results import Result
from hfkit.tasks.seq2seq.aligned_files import read_aligned_files
from hfkit.tasks.seq2seq.data import ParallelCorpus, load_parallel_corpus
from hfkit.training.config import parse_overrides
from hfkit.training.run_directory import check_output_not_input, select_run_directory

_DEFAULT_DATA = "tatoeba-fi-en"


@accept_keywords(INPUT_KEYWORDS)
def load_pairs(
    data: Any = None,
    test: Any = None,
    *,
    source: str | int | None = None,
    target: str | int | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    summarize: bool | None = None,
    or_sample: bool = False,
    seed: int = 0,
    **options: Any,
) -> ParallelCorpus:
    """Read source and target texts, and split them into training, validation and test pairs.

    `data` defaults to Finnish-English Tatoeba on the Hub; `or_sample` falls back to the bundled
    sample if that is unavailable. docs/translate.md describes the other keywords.
    """
    read_options, limit = parse_input_options(options, source, target)
    language_pair = LanguagePair.from_options(source_lang, target_lang)
    is_default_data = isinstance(data, str | None) and data in (None, _DEFAULT_DATA)
    if is_default_data and not any((source, target, *language_pair.codes)):
        language_pair = LanguagePair("fi", "en")
    suffixes = source or source_lang, target or target_lang
    if dataset := read_aligned_files(data, *suffixes, read_options):
        source, target = next(iter(dataset.splits.values())).columns
    else:
        allow_sample = or_sample and test is None
        dataset = read_or_default(data, read_options, _DEFAULT_DATA, "translation", allow_sample)
    test_dataset = None
    if test is not None:
        aligned_test = read_aligned_files(test, *suffixes, read_options)
        test_dataset = aligned_test or load_dataset(test, read_options)
    return load_parallel_corpus(
        dataset, test_dataset, source, target, language_pair, summarize, limit, seed
    )


@accept_keywords(TRAINING_KEYWORDS, MODEL_KEYWORDS)
def train_translator(
    pairs: ParallelCorpus,
    model: Any,
    *,
    prefix: str | None = None,
    beams: int = DEFAULT_BEAMS,
    **options: Any,
) -> Result:
    """Train with Seq2SeqTrainer, evaluate against baselines, and save to the run directory `out`.

    `pairs` comes from `load_pairs`. `model` is a Hub id, a directory or a (model, tokenizer) pair;
    a model that was built from a config is trained from scratch.
    """
    if not isinstance(pairs, ParallelCorpus):
        raise InputError("Read the data with hfkit.load_pairs first.")
    check_beams(beams)
    training = build_options(TrainingOptions, options)
    overrides = parse_overrides(training)
    task_name = "summarize" if pairs.direction.summarize else "translate"
    run_name = f"{task_name}-sample" if pairs.is_sample else task_name
    run = select_run_directory(training.out, run_name, training.resume, training.overwrite)
    model_options = build_options(ModelOptions, options)
    model = resolve_checkpoint(model, model_options)
    model_options = replace(model_options, revision=None)  # it does not apply to the run directory
    check_output_not_input(run, *list_dependencies(model))

    from hfkit.inference.seq2seq import DecodingConfig
    from hfkit.tasks.seq2seq.train import prepare_run
    from hfkit.training.pipeline import run_training

    decoding = DecodingConfig(beams, prefix=prefix)
    prepared = prepare_run(
        pairs, model, model_options, overrides, training.max_length, decoding, training.seed
    )
    return run_training(prepared, run, training.dry_run)
