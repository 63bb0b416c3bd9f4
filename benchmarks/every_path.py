"""Each task against its peer library, through the CLI and the API, on one row and on many.

The tasks are defined in paths.py and training_paths.py.
This script rewrites their rows in docs/speed.md, and the plot docs/speed.png.
"""

import json
import re
import shlex
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import paths
import peers
import timing
import training_paths
import training_peers
from matplotlib.figure import Figure
from paths import Benchmark, create_temporary_directory

from hfkit.cli.process import configure_process

BENCHMARKS = paths.BENCHMARKS | training_paths.BENCHMARKS
DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
COLUMN_NAMES = ["API, one", "API, many", "Command, one", "Command, many"]
MIN_TOTAL_SECONDS = 4
MAX_ROUNDS = 30


def compute_agreement(hfkit_outputs: Any, peer_outputs: list[Any]) -> tuple[float, str]:
    """Return the fraction of equal outputs, and its table cell. Numbers have a tolerance of 1e-4.

    An estimate agrees with a peer's value that lies in its confidence interval.
    """
    if isinstance(hfkit_outputs, dict):
        peer_value = peer_outputs[-1]
        is_inside = hfkit_outputs["low"] <= peer_value <= hfkit_outputs["high"]
        return (
            is_inside,
            f"{hfkit_outputs['value']:.3g} {'≈' if is_inside else '≠'} {peer_value:.3g}",
        )
    if isinstance(peer_outputs[0], float) or isinstance(hfkit_outputs[0], np.ndarray):
        fraction = float(np.isclose(hfkit_outputs, peer_outputs, rtol=1e-4, atol=1e-4).mean())
    else:
        fraction = statistics.mean(a == b for a, b in zip(hfkit_outputs, peer_outputs, strict=True))
    return fraction, f"{fraction:.0%}"


def time_pair(run_hfkit: Callable[[], Any], run_peer: Callable[[], Any]) -> tuple[str, Any, Any]:
    """Time both in interleaved rounds. Return the table cell, hfkit's output and the peer's."""
    durations, outputs = [], []
    while np.sum(durations) < MIN_TOTAL_SECONDS and len(durations) < MAX_ROUNDS:
        outputs, timestamps = [], [time.perf_counter()]
        for run in (run_hfkit, run_peer):
            outputs.append(run())
            timestamps.append(time.perf_counter())
        durations.append(np.diff(timestamps))
    seconds, peer_seconds = np.median(durations, 0)
    decimals = 1 if seconds < 0.01 else 0
    duration = f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.{decimals}f} ms"
    return f"{peer_seconds / seconds:.2f}× ({duration})", *outputs


def run_hfkit_command(benchmark: Benchmark, path: Path, rows: peers.Rows, inputs: Any) -> Any:
    """Run the benchmark's command on the rows at `path`, and return its result, rows or vectors."""
    output_directory = create_temporary_directory()
    texts = [row.get("text", "") for row in inputs] if isinstance(inputs, list) else []
    command = benchmark.command.format(
        file=path, out=output_directory, texts=shlex.join(texts), count=len(rows),
        steps=training_peers.count_steps(rows), inputs=inputs,
    )  # fmt: skip
    model_arguments = ["--model", benchmark.model] if benchmark.model else []
    stdout = timing.run_command(*shlex.split(command), *model_arguments)
    if not stdout:
        return np.load(Path(output_directory, "a.npy"))
    records = list(map(json.loads, stdout.splitlines()))
    return records[0] if '"systems"' in stdout else records


def measure_task(name: str) -> list[str]:
    """Time one task in all four ways, and return the cells of its table row."""
    benchmark = BENCHMARKS[name]
    peer_module = peers if name in paths.BENCHMARKS else training_peers
    all_rows, model = benchmark.read_rows(), benchmark.load_model(benchmark.model)
    run_peer = getattr(peer_module, f"build_{name}_peer")(benchmark.model)
    row_sets = all_rows[: benchmark.min_row_count], all_rows
    warmup_rows = all_rows[-1 - benchmark.min_row_count :]
    benchmark.call_api(model, benchmark.prepare_inputs(warmup_rows))
    run_peer(warmup_rows)

    measurements = []
    for rows in row_sets:
        run_hfkit = partial(benchmark.call_api, model, benchmark.prepare_inputs(rows))
        cell, output, peer_output = time_pair(run_hfkit, partial(run_peer, rows))
        output = output.to_dict() if hasattr(output, "to_dict") else output
        measurements.append((cell, output, peer_output))
    for rows in row_sets:
        path = Path(create_temporary_directory(), "rows.jsonl")
        path.write_text("\n".join(map(json.dumps, rows)))
        cell, output, peer_stdout = time_pair(
            partial(run_hfkit_command, benchmark, path, rows, benchmark.prepare_inputs(rows)),
            partial(
                timing.run_command, "python", peer_module.__file__, name, benchmark.model, path
            ),
        )
        measurements.append((cell, output, json.loads(peer_stdout.splitlines()[-1])))
    _, agreement_cell = min(
        compute_agreement(benchmark.extract_outputs(output), peer_output)
        for _, output, peer_output in measurements[1::2]
    )
    row_counts = ", ".join(f"{len(rows):,}" for rows in row_sets)
    timing_cells = [cell for cell, *_ in measurements]
    return [f"`{name}`", benchmark.peer_name, row_counts, *timing_cells, agreement_cell]


def update_docs(name: str) -> None:
    """Measure one task, replace its row in docs/speed.md, and redraw the plot."""
    table_row = f"| {' | '.join(measure_task(name))} |"
    print(table_row, flush=True)
    path = DOCS_DIRECTORY / "speed.md"
    markdown = re.sub(rf"(?m)^\| `{name}` \|.*", table_row, path.read_text("utf-8"), count=1)
    path.write_text(markdown, encoding="utf-8")
    table_rows = re.findall(r"(?m)^\| `(\w+)` \|(.*×.*)", markdown)
    plot_speedups({task: re.findall(r"([\d.]+)×", cells) for task, cells in table_rows})


def plot_speedups(speedups_by_task: dict[str, list[str]]) -> None:
    figure = Figure((7.5, 1 + 0.27 * len(speedups_by_task)), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="times as fast as the peer")
    axes.axvline(1, color="grey", linewidth=1)
    for index, (label, marker) in enumerate(zip(COLUMN_NAMES, "ooss", strict=True)):
        color = "#2563a8" if index < 2 else "#d9730d"
        values = [max(0.1, float(speedups[index])) for speedups in speedups_by_task.values()]
        axes.scatter(
            values, list(speedups_by_task), marker=marker, color=color, label=label,
            facecolor=color if index % 2 else "none",
        )  # fmt: skip
    axes.set_xticks([0.1, 0.25, 0.5, 1, 2, 4, 8], ["≤0.1", "¼", "½", "1", "2", "4", "8"])
    axes.minorticks_off()
    axes.grid(axis="y", alpha=0.3)
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(DOCS_DIRECTORY / "speed.png", dpi=110)


if __name__ == "__main__":
    configure_process()
    timing.main({name: partial(update_docs, name) for name in BENCHMARKS})
