"""Training small language models and word vectors from scratch."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

from hfkit.api.inputs import parse_input_options
from hfkit.data.corpus import get_training_texts, is_sample, load_corpus, read_corpus
from hfkit.data.formats.tables import to_list
from hfkit.errors import HfkitError, InputError, check_choice
from hfkit.options import (
    INPUT_KEYWORDS,
    ModelOptions,
    TrainingOptions,
    accept_keywords,
    build_options,
    list_keywords,
)
from hfkit.results import Result
from hfkit.tasks.language_modeling.from_scratch.config import ArchitectureConfig, build_configs
from hfkit.tasks.word_vectors.train import train_word_vectors
from hfkit.training.config import check_seed, parse_overrides
from hfkit.training.resume_splits import load_run_splits
from hfkit.training.run_directory import select_run_directory


@accept_keywords(
    list_keywords(TrainingOptions, exclude=["max_length"]),  # `context` sets it
    INPUT_KEYWORDS,
    [keyword for keyword in list_keywords(ModelOptions) if keyword.name in ("device", "precision")],
)
def train_lm(
    data: Any,
    arch: str | Sequence[str] | None = None,
    context: int | Sequence[int] | None = None,
    tokenizer: str | Sequence[str] | None = None,
    *,
    test: Any = None,
    add_k: float | None = None,
    width: int | None = None,
    hidden: int = 256,
    layers: int = 4,
    heads: int = 4,
    positions: str = "learned",
    split: str | None = None,
    text: str | int | None = None,
    **options: Any,
) -> Result:
    """Train one model per combination of `arch`, `context` and `tokenizer`.

    Several models are saved in subdirectories of `out`, and the result ranks them. The other
    parameters are the options of `hfkit train lm`, which docs/scratch.md describes.
    """
    read_options, limit = parse_input_options(options, text)
    model_options = build_options(ModelOptions, options)
    architecture = ArchitectureConfig(add_k, width, hidden, layers, heads, positions)
    configs = build_configs(
        to_list(arch) or ["gpt"], to_list(context), to_list(tokenizer) or ["char"], architecture
    )
    if add_k is not None and all(config.arch != "ngram" for config in configs):
        raise InputError("--add-k is for --arch ngram.")
    training = build_options(TrainingOptions, options)
    overrides = parse_overrides(training)
    run_name = "lm-sample" if is_sample(data) else "lm"
    run = select_run_directory(training.out, run_name, training.resume, training.overwrite)
    corpus = load_run_splits(
        run, lambda: load_corpus(data, test, text, split, read_options, limit, training.seed)
    )

    from hfkit.tasks.language_modeling.from_scratch.train import train_models

    return train_models(
        configs, corpus, overrides, model_options, run, training.dry_run, training.seed
    )


@accept_keywords(
    [item for item in list_keywords(TrainingOptions) if item.name in ("out", "overwrite", "seed")],
    INPUT_KEYWORDS,
)
def train_words(
    data: Any,
    *,
    width: int = 100,
    context: int = 5,
    negative: int = 5,
    min_count: int | None = None,
    epochs: int | None = None,
    workers: int = 1,
    split: str | None = None,
    text: str | int | None = None,
    **options: Any,
) -> Result:
    """Train skip-gram word vectors on `data`, and save them in `out`.

    The parameters are the options of `hfkit train words`, which docs/scratch.md describes.
    """
    read_options, limit = parse_input_options(options, text)
    training = build_options(TrainingOptions, options)
    check_seed(training.seed)
    if not find_spec("gensim"):
        raise HfkitError(
            "gensim is not installed. In hfkit's directory, run: pip install '.[words]'"
        )
    corpus = get_training_texts(read_corpus(data, text, split, read_options, "sentiment.tsv"))
    run_name = "words-sample" if is_sample(data) else "words"
    run = select_run_directory(training.out, run_name, False, training.overwrite)
    return train_word_vectors(
        corpus, run, width=width, context=context, negative=negative, min_count=min_count,
        epochs=epochs, workers=workers, limit=limit, seed=training.seed,
    )  # fmt: skip


TRAINING_FUNCTIONS: dict[str, Callable[..., Result]] = {"lm": train_lm, "words": train_words}


def train(kind: str, data: Any, **options: Any) -> Result:
    """Train language models (`kind="lm"`) or skip-gram vectors (`"words"`) in a run directory.

    `data` is a file, a directory, a Hub id, a list of texts or a table. The keywords and their
    defaults depend on `kind`; docs/scratch.md describes them.
    """
    check_choice("The model type", kind, TRAINING_FUNCTIONS)
    return TRAINING_FUNCTIONS[kind](data, **options)


# One signature cannot show both sets of defaults, so help() lists them in the docstring.
train.__doc__ = (train.__doc__ or "") + "".join(
    f"\n    {name}: "
    + ", ".join(f"{item.name}={item.default!r}" for item in list_keywords(function, ["data"]))
    + "\n"
    for name, function in TRAINING_FUNCTIONS.items()
)
