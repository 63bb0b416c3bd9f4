"""The tables and plots of one language model's perplexity result."""

from heapq import nlargest
from operator import itemgetter
from typing import Any

from hfkit.evaluation.builder import build_scatter_plot
from hfkit.inference.likelihood import ScoredText
from hfkit.progress import truncate_text
from hfkit.results import Figure, Item, System, Table
from hfkit.stats import Metric
from hfkit.tasks.language_modeling import surprisal

_MAX_LISTED_TEXTS = 20  # above this, only the highest and lowest scores are listed
_EXTREME_TEXT_COUNT = 5
_SURPRISING_WORD_COUNT = 5
_COLOR_SCALE_MAX_BITS = 20  # a probability of one in a million


def build_report_parts(
    system: System, metrics: dict[str, Metric], detailed_texts: list[ScoredText], tokenizer: Any
) -> list[Table | Figure]:
    """Return the per-token surprisal of `detailed_texts`, and the per-text scores of `system`."""
    parts: list[Table | Figure] = []
    items, name = system.items, system.name
    if detailed_texts:
        lines = [
            [
                [surprisal.get_segment_text(scored, segment), surprisal.sum_bits(scored, segment)]
                for segment in surprisal.split_into_segments(scored)
            ]
            for scored in detailed_texts
        ]
        data = {"lines": lines, "unit": "bits", "max": _COLOR_SCALE_MAX_BITS}
        parts.append(Figure("text", f"Surprisal of each token: {name}", data))
        parts.append(_list_surprising_words(name, detailed_texts, tokenizer))

    if len(items) > _MAX_LISTED_TEXTS:
        key = next(key for key in metrics if key.endswith("bits_per_byte"))
        ranked = sorted((item for item in items if item[key] is not None), key=itemgetter(key))
        x, y = ([item[column] for item in ranked] for column in ("bytes", key))
        highest, lowest = ranked[::-1][:_EXTREME_TEXT_COUNT], ranked[:_EXTREME_TEXT_COUNT]
        parts += [
            _list_texts(f"Most surprising texts: {name}", highest, metrics),
            _list_texts(f"Least surprising texts: {name}", lowest, metrics),
            build_scatter_plot(f"Each text: {name}", "length in bytes", metrics[key].label, x, y),
        ]
    elif len(items) > 1:
        parts.append(_list_texts(f"Each text: {name}", items, metrics))
    return parts


def _list_texts(title: str, items: list[Item], metrics: dict[str, Metric]) -> Table:
    rows = [
        [
            item["id"] + 1,
            truncate_text(item["text"], 120),
            item["tokens"],
            *(
                None if item[key] is None else round(item[key], metric.digits)
                for key, metric in metrics.items()
            ),
        ]
        for item in items
    ]
    columns = ["row", "text", "tokens", *(metric.label for metric in metrics.values())]
    return Table(title, columns, rows)


def _list_surprising_words(name: str, scored_texts: list[ScoredText], tokenizer: Any) -> Table:
    scored_words = [
        (bits, scored, word)
        for scored in scored_texts
        for word in surprisal.split_into_words(scored)
        if (bits := surprisal.sum_bits(scored, word)) is not None
    ]
    rows = [
        [
            " ".join(scored.text[: word.start].split()[-3:]),
            surprisal.get_segment_text(scored, word).strip(),
            round(bits, 1),
            " | ".join(surprisal.decode_top_predictions(scored, word, tokenizer)),
        ]
        for bits, scored, word in nlargest(_SURPRISING_WORD_COUNT, scored_words, itemgetter(0))
    ]
    return Table(f"Most surprising words: {name}", ["after", "word", "bits", "expected"], rows)
