"""Printing results and writing them to the files that the output options name."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hfkit.data.writers import check_output_suffix, check_table_output, write_rows
from hfkit.errors import InputError, check_choice
from hfkit.files import check_inputs_are_kept, check_output_path, write_text
from hfkit.options import OutputOptions
from hfkit.progress import escape_control_chars, is_main_process, log_info, warn_once

if TYPE_CHECKING:
    from rich.console import Console

    from hfkit.results import Result


@dataclass(frozen=True)
class Destination(OutputOptions):
    """Validates the output options on construction, so that a bad path fails before the work."""

    @property
    def output_files(self) -> list[Path]:
        return [path for path in (self.out, self.html, self.segments) if path]

    def __post_init__(self) -> None:
        if self.format is not None:
            check_choice("--format", self.format, ("markdown", "latex"))
            if self.json:
                raise InputError("Choose either --json or --format.")
        if len({path.resolve() for path in self.output_files}) < len(self.output_files):
            raise InputError("Two output options name the same file.")
        if self.segments:
            check_table_output(self.segments, self.overwrite)
        if self.out:
            from hfkit.report.export import RESULT_SUFFIXES

            check_output_path(self.out, self.overwrite)
            check_output_suffix(self.out, RESULT_SUFFIXES)
        if self.html:
            check_output_path(self.html, self.overwrite or _is_hfkit_report(self.html))

    def check_inputs(self, arguments: dict[str, Any]) -> None:
        """Raise InputError if an output file is also named in a command's other `arguments`."""
        for path in self.output_files:
            check_inputs_are_kept(path, arguments.values())

    def show(self, result: Result) -> None:
        """Write the output files, print `result`, and print its notes to standard error."""
        if not is_main_process():
            return
        # Write the files first, in case the pipe is closed. Print even if the disk is full.
        try:
            if self.out:
                result.save(self.out)
            if self.html:
                write_text(self.html, result.to_html())
            if self.segments:
                _write_segments(self.segments, result)
        finally:
            self._print(result)
        for note in result.notes:
            warn_once(note)
        for path in self.output_files:
            log_info(f"Wrote {path}")

    def _print(self, result: Result) -> None:
        if self.json:
            sys.stdout.buffer.writelines([result.to_json().encode(), b"\n"])
        elif self.format:
            print(result.to_latex() if self.format == "latex" else result.to_markdown())
        else:
            from hfkit.report.terminal import print_result

            print_result(result, get_console())
        sys.stdout.flush()


def get_console() -> Console:
    """Return a console for standard output, 120 columns wide if that is not a terminal."""
    from rich.console import Console

    return Console(width=None if sys.stdout.isatty() else 120)


def print_rows(title: str, columns: list[str], rows: list[list[Any]]) -> None:
    """Print `rows` as a table on standard output."""
    from hfkit.report.terminal import print_table
    from hfkit.results import Table

    print_table(Table(title, columns, rows), get_console())


def print_lines(lines: Iterable[Any]) -> None:
    """Print and flush each of `lines`: a string verbatim, and any other value as JSON."""
    for line in lines:
        text = line if isinstance(line, str) else json.dumps(line, ensure_ascii=False, default=str)
        if is_main_process() and sys.stdout.isatty():
            print(escape_control_chars(text))
        elif is_main_process():
            sys.stdout.buffer.write(text.encode() + b"\n")
            sys.stdout.flush()


def run_prompt_loop(handle_text: Callable[[str], object]) -> None:
    """Call `handle_text` on each line typed at the terminal, until an empty line or EOF."""
    with suppress(ImportError):
        import readline  # noqa: F401  (enables line editing and history in input())
    log_info("Type a text and press Enter. An empty line or Ctrl-D exits.")
    with suppress(EOFError):
        while (text := input("> " if sys.stdout.isatty() else "")).strip():
            try:
                handle_text(text)
            except InputError as error:
                log_info(str(error))


def _write_segments(path: Path, result: Result) -> None:
    keys = [key for key in result.items[0] if not key.endswith("_statistics")]
    rows = (
        [system.name, *("\n".join(item[k]) if k == "references" else item[k] for k in keys)]
        for system in result.systems
        for item in system.items
    )
    write_rows(path, ["system", *keys], rows)


def _is_hfkit_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'<meta name="generator" content="hfkit">' in file.read(200)
