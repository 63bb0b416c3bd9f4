"""Reading human scores, and their correlation with each metric."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from hfkit import stats
from hfkit.data.columns import normalize_name
from hfkit.data.formats.tables import WORKBOOKS, ReadOptions, parse_table, read_table, to_list
from hfkit.data.formats.text import read_text, split_lines
from hfkit.data.table import Table, parse_number
from hfkit.errors import InputError
from hfkit.metrics import correlation
from hfkit.metrics.text import ScoredSystems
from hfkit.results import Estimate
from hfkit.results import Table as ResultTable
from hfkit.tasks.text_scoring.inputs import ScoreInputs

_MIN_POINTS_FOR_INTERVAL = 10  # bootstrap resamples of fewer points are often collinear

HumanScores = list[float | None]  # None for an unrated segment


def read_human_scores(
    human: Any, inputs: ScoreInputs, limit: int | None, read_options: ReadOptions
) -> list[HumanScores] | dict[str, float]:
    """Return segment-level scores as [system][segment], or system-level scores by system name.

    For each system, `human` has a list of scores, a path, or a column name of `inputs.table`. A
    dict, or a table with a system column, has system-level scores. Only the first `limit`
    segment-level scores are read.
    """
    sources = to_list(human.tolist() if hasattr(human, "tolist") else human)
    if all(isinstance(source, int | float | None) for source in sources):
        sources = [sources]
    scores_by_system = []
    for source in sources:
        name = "the human scores"
        if isinstance(source, dict):
            scores = _parse_scores(_build_table(name, source.values()), 0, read_options)
            return _match_system_scores(list(map(str, source)), scores, inputs)
        if not isinstance(source, str | os.PathLike):
            scores = _parse_scores(_build_table(name, source), 0, read_options)
        elif (table := inputs.table) and not Path(source).is_file():
            column = table.get_column_index(str(source))
            name, scores = table.name, _parse_scores(table, column, read_options, limit)
        else:
            table = _read_score_table(Path(source), read_options)
            name, scores = table.name, _parse_scores(table, _find_score_column(table), read_options)
            if system_columns := table.find_columns_by_role("system"):
                return _match_system_scores(table.get_texts(system_columns[0]), scores, inputs)
            scores = _align_scores_by_id(table, scores, inputs)
        scores_by_system.append(scores[:limit])
        if len(scores_by_system[-1]) != len(inputs.corpus.references):
            raise InputError(
                f"Found {len(scores):,} scores in {name} but {len(inputs.corpus.references):,} "
                "segments. The counts must be equal."
            )
    if len(scores_by_system) != len(inputs.names):
        raise InputError(f"Pass --human once for each of the {len(inputs.names)} systems.")
    return scores_by_system


def build_agreement_table(
    human_scores: list[HumanScores] | dict[str, float], scored: ScoredSystems, seed: int
) -> ResultTable:
    """Return each primary metric's Pearson and Spearman correlation with `human_scores`.

    The data points are the rated segments of all systems or, for a dict, the systems.
    """
    labels = {key: metric.label for key, metric in scored.metrics.items() if metric.is_primary}
    if isinstance(human_scores, dict):
        unit = "systems"
        points = [
            ({key: system.metrics[key].value for key in labels}, human_scores[system.name])
            for system in scored.systems
        ]
    else:
        unit = "segments"
        points = [
            (item, score)
            for system, scores in zip(scored.systems, human_scores, strict=True)
            for item, score in zip(system.items, scores, strict=True)
            if score is not None
        ]
    if len(points) < 3 or len({score for _, score in points}) < 2:
        raise InputError(
            f"A correlation requires at least 3 rated {unit} and at least 2 distinct human scores."
        )
    rows = []
    for key, label in labels.items():
        items = [{"metric": values[key], "human": score} for values, score in points]
        estimates = stats.bootstrap_metrics(correlation.get_metrics("metric", "human"), items, seed)
        if len(points) < _MIN_POINTS_FOR_INTERVAL:
            estimates = {name: Estimate(estimate.value) for name, estimate in estimates.items()}
        cells = [value for estimate in estimates.values() for value in vars(estimate).values()]
        rows.append([label, *(None if cell is None else round(cell, 4) for cell in cells)])
    columns = ["metric", "Pearson", "low", "high", "Spearman", "low", "high"]
    return ResultTable(f"Correlation with human scores over {len(points):,} {unit}", columns, rows)


def _read_score_table(path: Path, read_options: ReadOptions) -> Table:
    """Read a table, or a text file with one score per line and an optional header."""
    if path.suffix.lower() in (".parquet", *WORKBOOKS):
        return read_table(path, read_options)
    file = read_text(path, read_options.encoding)
    lines = split_lines(file.text)
    has_header = bool(lines and lines[0].strip() and parse_number(lines[0]) is None)
    is_numeric = all(parse_number(line) is not None for line in lines[1:] if line.strip())
    if not is_numeric or (has_header and "," in lines[0]):
        return parse_table(file, read_options)
    # One score per line: a comma is part of the number, and a blank line is an unrated segment.
    has_id_prefixes = any(
        all(line.startswith(f"{row_id},") for row_id, line in enumerate(lines, first_id))
        for first_id in (0, 1)
    )
    if len(lines) > 5 and has_id_prefixes:
        raise InputError(f"Is {lines[1]!r} in {path} a score, or an id and a score? Add a header.")
    line_numbers = list(range(2 if has_header else 1, len(lines) + 1))
    return Table(file.name, ["score"], [[lines[n - 1]] for n in line_numbers], line_numbers)


def _align_scores_by_id(table: Table, scores: HumanScores, inputs: ScoreInputs) -> HumanScores:
    """Return the `scores` of `table` in segment order, since either table may have been sorted."""
    row_ids = table.get_original_order()
    segment_ids = inputs.hypothesis_table.get_original_order() if inputs.hypothesis_table else None
    segment_ids = segment_ids or list(range(len(scores)))
    if row_ids is None or row_ids == segment_ids or len(segment_ids) != len(scores):
        return scores
    inputs.notes.append(f"Aligned the rows of {table.name} with the segments by their ids.")
    scores_by_id = dict(zip(row_ids, scores, strict=True))
    return [scores_by_id[segment_id] for segment_id in segment_ids]


def _find_score_column(table: Table) -> int:
    """Return the only numeric non-id column, preferring those with "human" in the name."""
    numeric_columns = [
        column
        for column in range(len(table.columns))
        if column not in table.find_columns_by_role("id")
        and all(parse_number(cell) is not None for cell in table.sample(column))
    ]
    candidates = [
        column for column in numeric_columns if "human" in normalize_name(table.columns[column])
    ] or numeric_columns
    if len(candidates) != 1:
        raise InputError(
            f"Cannot infer which column of {table.name} contains the human scores. "
            + table.format_columns()
        )
    return candidates[0]


def _build_table(name: str, cells: Iterable[Any]) -> Table:
    rows = [[cell] for cell in cells]
    return Table(name, ["score"], rows, range(1, len(rows) + 1), unit="Row")


def _parse_scores(
    table: Table, column: int, read_options: ReadOptions, limit: int | None = None
) -> HumanScores:
    """Return the first `limit` numbers of `column`. Raise InputError for any other value."""
    table = replace(table, rows=table.rows[:limit], decimal=read_options.decimal)
    scores = table.get_numbers(column)
    for index, (cell, score) in enumerate(zip(table.get_strings(column), scores, strict=True)):
        if score is None and cell.strip():
            raise InputError(
                f"Row {index + 1} of {table.name} contains {cell!r}; expected a numeric score."
            )
    return scores


def _match_system_scores(
    names: list[str], scores: HumanScores, inputs: ScoreInputs
) -> dict[str, float]:
    """Assign each system the score of the longest of `names` that is a whole word in its name."""
    scores_by_name = {
        name: score for name, score in zip(names, scores, strict=True) if name and score is not None
    }
    scores_by_system, used_names = {}, set()
    for system_name in inputs.names:
        candidates = [
            name
            for name in scores_by_name
            if re.search(rf"(?i)(?<![^\W_]){re.escape(name)}(?![^\W_])", system_name)
        ]
        if not candidates or (name := max(candidates, key=len)) in used_names:
            raise InputError(f"The human scores have no separate row for the system {system_name}.")
        used_names.add(name)
        scores_by_system[system_name] = scores_by_name[name]
    return scores_by_system
