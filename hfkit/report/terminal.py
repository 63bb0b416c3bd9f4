"""Rendering of a Result in the terminal. All strings become Text, so rich parses no markup."""

import io
import textwrap

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hfkit import results
from hfkit.progress import escape_control_chars
from hfkit.report import tables
from hfkit.results import Figure, Result

_TEXT_CONSOLE = Console(file=io.StringIO(), width=100, color_system=None, force_jupyter=False)


def print_result(result: Result, console: Console) -> None:
    """Print the summary, paired tests, text figures, tables and signatures, but not the notes."""
    for summary in (*tables.format_summaries(result), *tables.format_comparisons(result)):
        for part in _split_to_width(summary, console.width):
            _print_formatted_table(part, console, dim_second_lines=True)
    for figure in result.figures:
        if figure.kind == "text":
            _print_text_figure(figure, console)
        elif figure.kind == "heatmap" and figure.data.get("terminal"):
            _print_heatmap(figure, console)
    for table in result.tables:
        if table.rows and not table.page_only:
            print_table(table, console)
    for signature in tables.list_signatures(result):
        console.print(_to_text(signature, "dim"), soft_wrap=True)


def print_table(table: results.Table, console: Console) -> None:
    """Print a table with its title, aligning the numeric columns."""
    _print_formatted_table(tables.format_table(table), console)


def render_text(result: Result) -> str:
    """Return the output of `print_result` without colors, followed by the notes."""
    with _TEXT_CONSOLE.capture() as capture:
        print_result(result, _TEXT_CONSOLE)
    return "\n".join([capture.get().rstrip(), *map(escape_control_chars, result.notes)])


def _to_text(content: str, style: str = "") -> Text:
    return Text(escape_control_chars(content), style)


def _split_to_width(table: tables.FormattedTable, max_width: int) -> list[tables.FormattedTable]:
    """Split the columns among tables that fit in `max_width`. Each repeats the first column."""
    widths = [
        2 + max(cell_len(line) for cell in column for line in cell.split("\n"))
        for column in zip(table.columns, *table.rows, strict=True)
    ]
    available_width, groups = max_width - min(widths[0], max_width // 2), [[0]]
    for index in range(1, len(widths)):
        required_width = sum(widths[i] for i in [*groups[-1][1:], index])
        if len(groups[-1]) > 1 and required_width > available_width:
            groups.append([0])
        groups[-1].append(index)
    return [
        tables.FormattedTable(
            table.title if indices is groups[0] else "",
            [table.columns[i] for i in indices],
            [[row[i] for i in indices] for row in table.rows],
            [table.is_numeric[i] for i in indices],
        )
        for indices in groups
    ]


def _print_formatted_table(
    table: tables.FormattedTable, console: Console, dim_second_lines: bool = False
) -> None:
    rich_table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    min_width = 0
    for index, (header, is_numeric) in enumerate(zip(table.columns, table.is_numeric, strict=True)):
        lines = [line for row in table.rows for line in row[index].split("\n")]
        column_width = max(map(cell_len, [*lines, *header.split()]), default=1)
        min_width += 2 + (column_width if is_numeric else min(column_width, 12))
        rich_table.add_column(
            _to_text(textwrap.fill(header, max(column_width, 1)) if is_numeric else header),
            justify="right" if is_numeric else "left",
            width=column_width if is_numeric else None,
            no_wrap=is_numeric,
            overflow="fold",
        )
    for row in table.rows:
        texts = [_to_text(cell) for cell in row]
        if dim_second_lines:
            for text in texts:
                text.highlight_regex(r"\n.*", "dim")
        rich_table.add_row(*texts)
    if table.title:
        console.print(_to_text(table.title, "bold"), soft_wrap=True)
    if min_width > console.width:  # let the terminal wrap the lines, since rich would drop digits
        rich_table.width = min_width
    console.print(rich_table, crop=False)
    console.print()


def _print_text_figure(figure: Figure, console: Console) -> None:
    console.print(_to_text(figure.title, "bold"), soft_wrap=True)
    if not console.color_system or console.no_color:
        template = "{}[{:.3g}]" if figure.data["unit"] else "[{}]"
        for line in figure.data["lines"]:
            parts = (
                text if value is None else template.format(text, value) for text, value in line
            )
            console.print(_to_text("".join(parts)), soft_wrap=True)
    else:
        colored_lines = [
            [(text, tables.compute_background(value, figure.data)) for text, value in line]
            for line in figure.data["lines"]
        ]
        for line in filter(None, (*colored_lines, tables.build_legend(figure.data))):
            texts = (_to_text(text, f"#000000 on {color}" if color else "") for text, color in line)
            console.print(Text.assemble(*texts))
    console.print()


def _print_heatmap(figure: Figure, console: Console) -> None:
    """Print fractions as percentages. Columns are numbered, since tokens are too wide."""
    rows, columns = figure.data["rows"], figure.data["columns"]
    labels = [
        escape_control_chars(f"{row} {position:>2}" if rows == columns else row)
        for position, row in enumerate(rows, 1)
    ]
    label_width = max(map(cell_len, labels))
    console.print(_to_text(f"{figure.title} (%)", "bold"), soft_wrap=True)
    if rows != columns:
        legend = "  ".join(f"{position} {column}" for position, column in enumerate(columns, 1))
        console.print(_to_text(legend, "dim"))
    header = "".join(f"{position:>4}" for position in range(1, len(columns) + 1))
    console.print(_to_text(" " * label_width + header, "dim"), soft_wrap=True)
    for label, values in zip(labels, figure.data["values"], strict=True):
        cells = (
            (
                f"{round(100 * value) or '·':>4}",
                f"#000000 on {tables.compute_background(value, {'max': 1})}",
            )
            for value in values
        )
        line = Text.assemble(" " * (label_width - cell_len(label)) + label, *cells)
        console.print(line, soft_wrap=True)
    console.print()
