"""Rendering of a Result's summary as a Markdown or LaTeX table."""

import re
from collections.abc import Callable
from itertools import pairwise, permutations

from hfkit.progress import escape_control_chars
from hfkit.report import tables
from hfkit.results import Estimate, Result

_LATEX_ESCAPES = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--",
    "[": "{[}", "*": "$^*$", **{character: "\\" + character for character in "&%$#_{}"},
}  # fmt: skip


def render_markdown(result: Result) -> str:
    """Return the summary table, followed by its caption and the signatures."""
    blocks = []
    for table in _format_tables(result):
        header, *rows = _escape_cells(table, _escape_markdown)
        delimiters = ["--:" if is_numeric else "---" for is_numeric in table.is_numeric]
        body = "\n".join(f"| {' | '.join(row)} |" for row in (header, delimiters, *rows))
        blocks += [_escape_markdown(_to_single_line(table.title)), body]
    signatures = (f"    {_to_single_line(line)}" for line in tables.list_signatures(result))
    blocks += [_format_caption(result).replace("*", r"\*"), "\n".join(signatures)]
    return "\n\n".join(filter(None, blocks))


def render_latex(result: Result) -> str:
    """Return the summary as a booktabs table, with the caption and signatures as comments."""
    blocks = []
    for table in _format_tables(result):
        header, *rows = (" & ".join(row) + r" \\" for row in _escape_cells(table, _escape_latex))
        comments = [table.title, _format_caption(result), *tables.list_signatures(result)]
        alignments = "".join("r" if is_numeric else "l" for is_numeric in table.is_numeric)
        lines = [
            *(f"% {_to_single_line(comment)}" for comment in comments if comment),
            rf"\begin{{tabular}}{{{alignments}}}",
            r"\toprule",
            header,
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}",
        ]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _format_tables(result: Result) -> list[tables.FormattedTable]:
    """Return the summary table or, if the result has no systems, the result's tables."""
    if not result.systems:
        return [tables.format_table(table) for table in result.tables if table.rows]
    metrics, references = tables.get_primary_metrics(result), _get_reference_systems(result)
    significant_tests = {
        (*pair, test.metric)
        for test in result.comparisons
        for pair in permutations((test.a, test.b))
        if (test.p_value or 1) < tables.SIGNIFICANCE_LEVEL
    }
    rows = []
    for system in result.systems:
        rows.append([system.name])
        for metric in metrics:
            estimate = system.metrics.get(metric.key, Estimate(None))
            cell = tables.format_number(estimate.value, metric.digits)
            if (system.name, references.get(system.name), metric.key) in significant_tests:
                cell += "*"
            interval = tables.format_interval(estimate, metric.digits)
            rows[-1].append(f"{cell} ({interval})" if interval else cell)
    return [tables.build_metric_table("", "System", metrics, rows)]


def _get_reference_systems(result: Result) -> dict[str, str]:
    """Map each system's name to its reference: the previous one in a ranking, else the first."""
    first, *others = names = [system.name for system in result.systems]
    tested_pairs = {(test.a, test.b) for test in result.comparisons}
    is_ranking = tested_pairs <= set(pairwise(names)) and any(a != first for a, _ in tested_pairs)
    return {b: a for a, b in pairwise(names)} if is_ranking else dict.fromkeys(others, first)


def _format_caption(result: Result) -> str:
    if not result.systems:
        return ""
    caption = "95% bootstrap confidence intervals in brackets." if result.data["rows"] > 1 else ""
    if result.comparisons:
        is_ranking = len(set(_get_reference_systems(result).values())) > 1
        reference = "row above" if is_ranking else "first row"
        caption += f" *: differs from the {reference} (paired test, p < 0.05)."
    return caption


def _escape_cells(table: tables.FormattedTable, escape: Callable[[str], str]) -> list[list[str]]:
    return [[escape(_to_single_line(cell)) for cell in row] for row in (table.columns, *table.rows)]


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\|*_`\[\]<>&$])", r"\\\1", text)


def _escape_latex(text: str) -> str:
    return "".join(_LATEX_ESCAPES.get(character, character) for character in text)


def _to_single_line(text: str) -> str:
    return escape_control_chars(text).replace("\n", " ")
