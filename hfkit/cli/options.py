"""The help and flags of keywords that several commands share, besides the option groups."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from hfkit.options import (
    REQUIRED,
    InputOptions,
    ModelOptions,
    Option,
    OutputOptions,
    TrainingOptions,
    get_options,
)

# What a keyword of this name means, unless a command declares it differently.
SHARED_OPTIONS = {
    **get_options(OutputOptions),
    **get_options(InputOptions),
    **get_options(ModelOptions),
    **get_options(TrainingOptions),  # last, so that `out` is the run directory
    "texts": Option("", list[str], "[TEXT]...", is_argument=True),
    "file": Option("A text file or a table; - is standard input.", Path),
    "data": Option("A file, a directory, a Hub id or sample. Default: the task's dataset."),
    "test": Option("The test set. Default: a split of --data."),
    "text": Option("The text column, by name or number.", metavar="COLUMN"),
    "label": Option("The label column; repeatable for binary columns.", list[str], "COLUMN"),
    "label_map": Option(
        "Rename, merge or drop labels, as in 1=bad,2=bad,3=,4=good,5=good.", list[str], "OLD=NEW"
    ),
    "language": Option("The language of the text. Detected.", metavar="CODE"),
    "top": Option("The number of results to list. Default: {default}.", int),
    "abstain": Option(
        "Question answering: allow an empty answer. Default: as trained.",
        bool,
        flags="--abstain/--no-abstain",
    ),
    "source": Option("The source column, or the suffix of the source files."),
    "target": Option("The target column, or the suffix of the target files."),
    "source_lang": Option("The source language.", metavar="CODE"),
    "target_lang": Option("The target language.", metavar="CODE"),
    "summarize": Option(
        "Whether the targets are summaries. Inferred.", bool, flags="--summarize/--no-summarize"
    ),
    "prefix": Option("The task prefix of each source. Default: by the model.", metavar="TEXT"),
    "beams": Option("The beam size; 1 is greedy decoding. Default: {default}.", int),
}
TRAINED_MODEL = Option("A run directory or a Hub id.", default=REQUIRED)
EMBEDDING_MODEL = Option("A sentence-transformers model. Default: by language.")
TEXT_COLUMNS = Option("The text column; twice for pairs.", list[str], "COLUMN")
SCORE_COLUMN = Option("The score column.", metavar="COLUMN")
# Labeled files are often sorted by label, so their first rows are not representative.
RANDOM_LIMIT = Option("Use only N random rows of a split.", int)
JSON_LINES = Option("Print JSON Lines, one line for each result.", bool)

_METAVARS = {bool: None, int: "N", list[int]: "N", float: "X", Path: "FILE"}


def build_annotation(name: str, option: Option, default: Any = None) -> Any:
    """Return the annotation from which typer builds `option` for the parameter `name`."""
    metavar = option.metavar or _METAVARS.get(option.value_type, "NAME")
    help_text = option.help.format(default=default)
    if option.is_argument:
        info = typer.Argument(metavar=metavar, help=help_text or None, show_default=False)
    else:
        flags = option.flags.split() or ["--" + name.replace("_", "-")]
        info = typer.Option(*flags, metavar=metavar, help=help_text, show_default=False)
    return Annotated[option.value_type, info]


# Copies of recipes/translate.py from version 0.1 annotate their parameters with attributes of this
# module. Each is its keyword in CamelCase, except these.
_RECIPE_KEYWORDS = {
    "TrainingData": "data", "TestData": "test", "SourceLanguage": "source_lang",
    "TargetLanguage": "target_lang", "RandomLimit": "limit", "RunFolder": "out",
}  # fmt: skip
_RECIPE_KEYWORDS |= {name.title().replace("_", ""): name for name in SHARED_OPTIONS}


def __getattr__(attribute: str) -> Any:
    if attribute not in _RECIPE_KEYWORDS:
        raise AttributeError(f"module {__name__!r} has no attribute {attribute!r}")
    name = _RECIPE_KEYWORDS[attribute]
    option = RANDOM_LIMIT if attribute == "RandomLimit" else SHARED_OPTIONS[name]
    help_text = option.help.removesuffix(" Default: {default}.")  # the recipe sets the default
    return build_annotation(name, replace(option, help=help_text))
