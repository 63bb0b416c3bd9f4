"""Shared by all benchmarks: the data directory, interleaved timing and the results table."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Contenders = dict[str, Callable[[], Any]]
# The peak RSS of a benchmark's direct child process would include its parent's memory.
_PEAK_RSS_SCRIPT = """
import resource, subprocess, sys
child = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(child.stderr if child.returncode else 0)
"""


def get_data_path(name: str) -> Path:
    """Return the path of `name` under HFKIT_DATA, or exit if that is not set."""
    if "HFKIT_DATA" not in os.environ:
        sys.exit("Set HFKIT_DATA to the data directory that docs/development.md describes.")
    return Path(os.environ["HFKIT_DATA"], name)


def read_data_text(name: str) -> str:
    """Return the text of the file `name` under HFKIT_DATA."""
    return get_data_path(name).read_text(encoding="utf-8")


def run_command(program: object, *arguments: object) -> str:
    """Run `program` from this virtual environment, and return its standard output."""
    argv = [Path(sys.executable).with_name(str(program)), *map(str, arguments)]
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


def measure_command(*arguments: object, cwd: str | None = None) -> tuple[float, float]:
    """Run hfkit with `arguments`, and return its time in seconds and its peak RSS in GB."""
    start = time.perf_counter()
    hfkit_argv = [sys.executable, "-m", "hfkit", *map(str, arguments)]
    output = subprocess.check_output([sys.executable, "-c", _PEAK_RSS_SCRIPT, *hfkit_argv], cwd=cwd)
    return time.perf_counter() - start, int(output) * 1024 / 1e9


def time_training_command(*arguments: object) -> None:
    """Run a training command in a temporary run directory, and print its time and result."""
    with tempfile.TemporaryDirectory() as run_directory:
        start = time.perf_counter()
        table = run_command(*arguments, "--out", run_directory, "--format", "markdown")
    title = " ".join(Path(str(argument)).name for argument in arguments)
    print(f"\n### {title}: {(time.perf_counter() - start) / 60:.1f} minutes\n\n{table}", flush=True)


def compute_max_absolute_error(hfkit_values: Any, peer_values: Any) -> float:
    """Return the largest elementwise absolute difference."""
    return float(np.abs(np.subtract(hfkit_values, peer_values)).max())


def compute_max_relative_error(hfkit_values: Any, peer_values: Any) -> float:
    """Return the largest elementwise difference, relative to `hfkit_values`."""
    return float(np.abs(np.divide(peer_values, hfkit_values) - 1).max())


def count_mismatches(hfkit_texts: list[str], peer_texts: list[str]) -> int:
    """Return the number of indices at which the texts differ."""
    return sum(first != second for first, second in zip(hfkit_texts, peer_texts, strict=True))


def compare_timings(
    title: str,
    contenders: Contenders,
    compute_error: Callable[[Any, Any], float] | None,
    rounds: int = 3,
) -> None:
    """Print each contender's median time over `rounds` interleaved calls.

    Times and outputs are compared with those of the first contender. `compute_error` takes the
    first contender's output and another's; with None, outputs are not compared.
    """
    durations: dict[str, list[float]] = {name: [] for name in contenders}
    outputs = {}
    for _ in range(rounds):
        for name, run in contenders.items():
            start = time.perf_counter()
            outputs[name] = run()
            durations[name].append(time.perf_counter() - start)
    first_name = next(iter(contenders))
    print(f"\n### {title}\n\n| | Seconds | Against {first_name} | Output differs by |")
    print("| --- | --: | --: | --: |")
    for name in contenders:
        seconds = statistics.median(durations[name])
        ratio = seconds / statistics.median(durations[first_name])
        error = f"{compute_error(outputs[first_name], outputs[name]):.0e}" if compute_error else "–"
        print(f"| {name} | {seconds:.2f} | {ratio:.2f}× | {error} |", flush=True)


def main(benchmarks: dict[str, Callable[[], None]]) -> None:
    """Run the benchmarks named on the command line, or all of them."""
    if unknown_names := set(sys.argv[1:]) - benchmarks.keys():
        sys.exit(f"Unknown benchmark {unknown_names.pop()}. Choose from: {', '.join(benchmarks)}.")
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
