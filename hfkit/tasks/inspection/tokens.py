"""Comparison of tokenizers on the same texts."""

import os
from pathlib import PurePath
from typing import Any

from hfkit.data.language import split_words
from hfkit.engine.loading.checkpoints import find_tokenizer
from hfkit.engine.loading.tokenizers import load_tokenizer
from hfkit.engine.tokenization import format_tokens, tokenize
from hfkit.options import ModelOptions
from hfkit.results import Figure, Table

_MAX_DISPLAYED_TEXTS, _MAX_DISPLAYED_TOKENS = 5, 300


def compare_tokenizers(
    models: list[Any], texts: list[str], options: ModelOptions
) -> list[Table | Figure]:
    """Return each tokenizer's segmentation of `texts`, and a plot and a table of token counts.

    Each of `models` is a Hub id, a directory or a loaded tokenizer.
    """
    options.check_revision_target(len(models))
    word_count, rows, figures = max(1, sum(len(split_words(text)) for text in texts)), [], []
    for model in models:
        is_name = isinstance(model, str | os.PathLike)
        if not is_name:
            options.reject_revision("a loaded tokenizer")
        tokenizer = load_tokenizer(find_tokenizer(model, options), options) if is_name else model
        name = PurePath(model if is_name else model.name_or_path or type(model).__name__).name
        sequences = [encoding.ids.tolist() for encoding in tokenize(tokenizer, texts)]
        token_count = sum(map(len, sequences))
        unknown_count = sum(ids.count(tokenizer.unk_token_id) for ids in sequences)
        rows.append(
            [name, len(tokenizer), token_count, round(token_count / word_count, 2), unknown_count]
        )
        lines = [
            [
                span
                for index, token in enumerate(format_tokens(tokenizer, ids[:_MAX_DISPLAYED_TOKENS]))
                for span in ([token, 1 + index % 2], [" ", None])
            ]
            for ids in sequences[:_MAX_DISPLAYED_TEXTS]
        ]
        figures.append(Figure("text", name, {"lines": lines, "unit": "", "max": 6}))
    columns = ["tokenizer", "vocabulary", "tokens", "tokens a word", "unknown"]
    bars = {
        "labels": [row[0] for row in rows],
        "values": [row[3] for row in rows],
        "low": [None] * len(rows),
        "high": [None] * len(rows),
    }
    return [
        *figures,
        Figure("bars", "Tokens a word", bars),
        Table(f"{word_count:,} words", columns, rows),
    ]
