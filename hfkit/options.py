"""Option groups: the one declaration of each shared option's default, help and flags.

`accept_keywords` expands a group into the keywords of a public function, and the command line is
generated from that function's signature. This module imports only the standard library.
"""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache, wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin

from hfkit.errors import InputError, check_choice, check_limit

PRECISIONS = ("auto", "float32", "float16", "bfloat16", "int8")
DECIMAL_SEPARATORS = {"point": ".", "comma": ","}
REQUIRED = Parameter.empty

Function = TypeVar("Function", bound=Callable[..., Any])
Group = TypeVar("Group")


@dataclass(frozen=True)
class Option:
    """The command-line form of a keyword."""

    help: str  # `{default}` is replaced by the default value
    value_type: Any = str  # `list[...]` makes the option repeatable
    metavar: str | None = None  # None selects it by `value_type`
    flags: str = ""  # space-separated; empty for the keyword with hyphens
    is_argument: bool = False  # positional
    default: Any = ...  # `...` takes the keyword's default; REQUIRED makes the option mandatory


_Overwrite = Annotated[bool, Option("Replace the output if it exists.", bool)]


@dataclass(frozen=True)
class InputOptions:
    """How an input file is read."""

    sheet: Annotated[
        str | Sequence[str] | None, Option("A worksheet of a workbook. Repeatable.", list[str])
    ] = None
    header: Annotated[
        bool | None,
        Option("Whether a table has a header. Inferred.", bool, flags="--header/--no-header"),
    ] = None
    encoding: Annotated[str | None, Option("The file's character encoding. Detected.")] = None
    decimal: Annotated[
        str | None, Option("point or comma: the decimal separator in 1,200. Inferred by column.")
    ] = None
    limit: Annotated[int | None, Option("Use only the first N rows.", int)] = None

    def __post_init__(self) -> None:
        check_limit(self.limit)
        if self.decimal is not None:
            check_choice("--decimal", self.decimal, DECIMAL_SEPARATORS)


@dataclass(frozen=True)
class ModelOptions:
    """How a model is downloaded, loaded and run."""

    device: Annotated[
        str | None, Option("cpu, cuda, cuda:N or mps. Default: the fastest available.")
    ] = None
    precision: Annotated[str, Option(f"{', '.join(PRECISIONS)}. Default: {{default}}.")] = "auto"
    max_memory: Annotated[
        str | int | None,
        Option("The memory limit, such as 2.5GB. Default: all available.", metavar="SIZE"),
    ] = None
    revision: Annotated[str | None, Option("A branch, tag or commit of --model on the Hub.")] = None
    trust_remote_code: Annotated[
        bool, Option("Run the Python code in the model's repository.", bool)
    ] = False
    allow_pickle: Annotated[bool, Option("Load pickled weights (pytorch_model.bin).", bool)] = False

    def __post_init__(self) -> None:
        check_choice("--precision", self.precision, PRECISIONS)

    def check_revision_target(self, model_count: int) -> None:
        """Raise InputError if `revision` is set and `model_count` is not 1."""
        if self.revision is not None and model_count != 1:
            raise InputError(f"--revision requires exactly one --model, got {model_count}.")

    def reject_revision(self, target: str) -> None:
        """Raise InputError if `revision` is set: `target` describes a model with no revisions."""
        if self.revision is not None:
            raise InputError(f"--revision {self.revision} applies to a Hub model, not {target}.")


@dataclass(frozen=True)
class TrainingOptions:
    """The run directory and the hyperparameters. None selects a task's default."""

    out: Annotated[
        str | os.PathLike[str] | None,
        Option(
            "The run directory. Default: a new one in runs/.", Path, "DIR", "--out --output-dir"
        ),
    ] = None
    epochs: Annotated[
        float | None, Option("Training epochs. Default: by the dataset size.", float, "N")
    ] = None
    batch_size: Annotated[
        int | None, Option("Rows per step and device. Default: by the dataset.", int)
    ] = None
    learning_rate: Annotated[
        float | None,
        Option(
            "The peak learning rate. Default: by the model.", float, "X", "--learning-rate --lr"
        ),
    ] = None
    max_length: Annotated[
        int | None, Option("Maximum tokens of a training text. Default: up to 512.", int)
    ] = None
    arguments: Annotated[
        Mapping[str, Any] | Sequence[str] | None,
        Option("Any field of TrainingArguments. Repeatable.", list[str], "FIELD=VALUE", "--set"),
    ] = None
    dry_run: Annotated[bool, Option("Stop after the audit and the time estimate.", bool)] = False
    resume: Annotated[bool, Option("Resume an interrupted run from its checkpoint.", bool)] = False
    overwrite: _Overwrite = False
    seed: Annotated[int, Option("The random seed. Default: {default}.", int)] = 0


@dataclass(frozen=True)
class OutputOptions:
    """Where the command line writes a Result. In Python, the Result's methods do this."""

    json: Annotated[bool, Option("Print only the result, as JSON.", bool)] = False
    format: Annotated[str | None, Option("Print only the table, as markdown or latex.")] = None
    html: Annotated[Path | None, Option("Also write a self-contained HTML report.", Path)] = None
    out: Annotated[
        Path | None,
        Option(
            "Also save the result: .json, .html, .md, .tex, or a table such as .csv or .xlsx.", Path
        ),
    ] = None
    segments: Annotated[
        Path | None,
        Option("Also write each segment's scores as a table, such as .csv or .xlsx.", Path),
    ] = None
    overwrite: _Overwrite = False


def get_options(group: Any) -> dict[str, Option]:
    """Return the Option that annotates each field of the dataclass `group`."""
    return {field.name: get_args(field.type)[1] for field in fields(group)}


def list_keywords(source: Callable[..., Any], exclude: Collection[str] = ()) -> list[Parameter]:
    """Return the parameters of a dataclass or function as keyword-only, without their Options."""
    keywords = []
    for name, parameter in signature(source).parameters.items():
        annotation = parameter.annotation
        if get_origin(annotation) is Annotated:
            annotation = get_args(annotation)[0]
        if name not in exclude:
            keywords.append(parameter.replace(kind=Parameter.KEYWORD_ONLY, annotation=annotation))
    return keywords


INPUT_KEYWORDS = list_keywords(InputOptions)
TRAINING_KEYWORDS = list_keywords(TrainingOptions)
LANGUAGE_MODEL_KEYWORDS = list_keywords(ModelOptions)
# Only language models can stream their weights to stay within `max_memory`.
MODEL_KEYWORDS = list_keywords(ModelOptions, exclude=["max_memory"])


def accept_keywords(*groups: Sequence[Parameter]) -> Callable[[Function], Function]:
    """Restrict a function's trailing `**options` to the keywords in `groups`.

    They appear with their defaults in `help()` and `inspect.signature`, and any other keyword
    raises TypeError. `options` holds only what the caller passed: see `build_options`.
    """

    def decorate(function: Function) -> Function:
        *parameters, _ = signature(function).parameters.values()
        parameters += [keyword for group in groups for keyword in group]
        expanded = signature(function).replace(parameters=parameters)

        @wraps(function)
        def check_and_call(*args: Any, **kwargs: Any) -> Any:
            if unknown := kwargs.keys() - expanded.parameters.keys():
                raise TypeError(
                    f"{function.__name__}() got an unexpected keyword argument {min(unknown)!r}"
                )
            return function(*args, **kwargs)

        check_and_call.__signature__ = expanded  # type: ignore[attr-defined]
        return cast(Function, check_and_call)

    return decorate


def select_keywords(target: Callable[..., Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the items of `keywords` that name a parameter of `target`."""
    return {name: keywords[name] for name in _list_parameter_names(target) if name in keywords}


@cache  # `signature` takes a tenth of a short call such as one BLEU score
def _list_parameter_names(target: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(signature(target).parameters)


def build_options(group: type[Group], keywords: Mapping[str, Any]) -> Group:
    """Instantiate the dataclass `group` from the items of `keywords` that name its fields."""
    return group(**select_keywords(group, keywords))
