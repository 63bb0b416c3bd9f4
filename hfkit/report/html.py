"""Rendering of a Result as a self-contained HTML report."""

import re
import unicodedata
from typing import Any

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from hfkit.report import plots, tables
from hfkit.results import Figure, Result

_TEMPLATES = Environment(
    loader=PackageLoader("hfkit.report", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


def render_html(result: Result, fragment: bool = False) -> str:
    """Return the report as a document or, with `fragment`, as the content of a notebook cell."""
    figures = [*_build_metric_plots(result), *result.figures]
    return _TEMPLATES.get_template("page.html").render(
        result=result,
        fragment=fragment,
        summaries=[*tables.format_summaries(result), *tables.format_comparisons(result)],
        details=[tables.format_table(table) for table in result.tables if table.rows],
        text_figures=[figure for figure in figures if figure.kind == "text"],
        plots=[
            (figure.title, Markup(plots.render_svg(figure)))
            for figure in figures
            if figure.kind != "text"
        ],
        signatures=tables.list_signatures(result),
        compute_background=tables.compute_background,
        build_legend=tables.build_legend,
        detect_direction=_detect_direction,
    )


def _detect_direction(line: list[list[Any]]) -> str:
    """Return the direction of the first letter. dir="auto" would count the x of a byte, \\xd8."""
    text = re.sub(r"\\x..|<0x..>", "", "".join(segment for segment, _ in line))
    first_letter = next(filter(str.isalpha, text), "a")
    return "ltr" if unicodedata.bidirectional(first_letter) == "L" else "rtl"


def _build_metric_plots(result: Result) -> list[Figure]:
    """Return a bar plot of the systems, with confidence intervals, for each tested metric."""
    tested_keys = {comparison.metric for comparison in result.comparisons}
    figures = []
    for metric in tables.get_primary_metrics(result):
        estimates = {
            system.name: estimate
            for system in result.systems
            if (estimate := system.metrics.get(metric.key)) and estimate.value is not None
        }
        if metric.key in tested_keys and estimates:
            figures.append(Figure.from_estimates(metric.label, estimates))
    return figures
