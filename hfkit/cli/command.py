"""Generating a typer command from the signature of a public function."""

import sys
from collections.abc import Callable, Collection
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

import typer

from hfkit.cli.options import SHARED_OPTIONS, build_annotation
from hfkit.cli.output import Destination
from hfkit.cli.process import run_program
from hfkit.options import Option, OutputOptions, get_options, list_keywords

RESULT_OUTPUT = ("format", "json", "html", "out", "overwrite")

Command = Callable[..., None]


def build_application(**settings: Any) -> typer.Typer:
    """Return a Typer with plain-text help and no completion. `settings` go to its constructor."""
    return typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
        **settings,
    )


def run(command: Command) -> None:
    """Run `command` as the main program, with its parameters as the options."""
    application = build_application()
    application.command()(command)
    run_program(application)


def define_command(
    *functions: Callable[..., Any],
    output: Collection[str] = RESULT_OUTPUT,
    exclude: Collection[str] = (),
    **options: Option,
) -> Callable[[Command], Command]:
    """Turn `handler(destination, **arguments)` into a command for typer.

    The command has an option for each parameter of `functions` that is not in `exclude`, with the
    same default. Its help and flags come from `options`, or else from SHARED_OPTIONS. An item of
    `options` that names no parameter adds an option, and sets its own default.

    `output` names the fields of the handler's Destination to add. Where a function has a parameter
    of that name, such as a run directory `out`, the value goes to `arguments` instead.
    """
    defaults = {
        keyword.name: keyword.default
        for function in functions
        for keyword in list_keywords(function, exclude)
    }
    output_names = [name for name in output if name not in defaults]
    output_options = {name: get_options(OutputOptions)[name] for name in output_names}
    declared = SHARED_OPTIONS | output_options | options
    defaults |= {name: item.default for name, item in options.items() if item.default is not ...}
    defaults |= {name: getattr(OutputOptions, name) for name in output_names}
    annotations = {
        name: build_annotation(name, declared[name], defaults[name]) for name in defaults
    }
    parameters = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotations[name])
        for name, default in defaults.items()
    ]

    def decorate(handler: Command) -> Command:
        def call_handler(**arguments: Any) -> None:
            overwrite = {"overwrite": arguments.get("overwrite", False)}  # applies to every output
            destination = Destination(**overwrite | {n: arguments.pop(n) for n in output_names})
            destination.check_inputs(arguments)
            handler(destination, **arguments)

        call_handler.__name__, call_handler.__doc__ = handler.__name__, handler.__doc__
        call_handler.__annotations__ = annotations
        call_handler.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        return call_handler

    return decorate


def resolve_stdin(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return `arguments` with piped standard input as `file`, if they name no other input."""
    has_input = any(arguments.get(name) is not None for name in ("texts", "file", "data"))
    return arguments if has_input or sys.stdin.isatty() else arguments | {"file": Path("-")}
