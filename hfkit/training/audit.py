"""Checks of the data and the tokenizer that run before training."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from hfkit.data.examples import Example, count_classes
from hfkit.data.labeled import LabeledDataset
from hfkit.data.language import UNSPACED_LANGUAGES, get_language_name
from hfkit.data.splits import DatasetSplits
from hfkit.engine.tokenization import tokenize
from hfkit.progress import pluralize
from hfkit.results import Table

_SAMPLE_SIZE = 2000  # texts on which the tokenizer is checked
_MIN_MULTILINGUAL_VOCAB_SIZE = 60_000
_MAX_TOKENS_PER_WORD = 2.5  # an English vocabulary exceeds this on another language

AuditCheck = tuple[str, int, str]  # a description, a count, and a remark for a count above 0


@dataclass(frozen=True)
class AuditOptions:
    """What the audit needs from a task."""

    language: str | None  # None skips the tokenizer checks: the tokenizer was trained on this data
    truncated_count: int | None = None  # training rows; None if long rows are split into windows
    extra_checks: Sequence[AuditCheck] = ()
    class_heading: str = "class"  # of the first column in the table of class counts


def audit_dataset(
    data: DatasetSplits, tokenizer: Any, options: AuditOptions
) -> tuple[list[Table], list[str]]:
    """Return the tables of split sizes and of checks, and the warnings."""
    texts = [text for example in data.train for text in example.texts]
    tokenizer_checks, warnings = (
        ([], [])
        if options.language is None
        else _check_tokenizer(tokenizer, texts, options.language)
    )
    checks = [*_check_rows(data), *options.extra_checks]
    limit = f"at {tokenizer.model_max_length} tokens"
    if options.truncated_count is not None:
        checks.append(("training rows too long", options.truncated_count, f"truncated {limit}"))
    if options.truncated_count:
        warnings.append(f"Truncated {pluralize(options.truncated_count, 'training row')} {limit}.")
    if leak_count := sum(data.find_leaks("test")):
        warnings.append(f"{leak_count:,} of the {len(data.test):,} test rows are also in training.")
    rows = [
        [name, count, remark if count else ""] for name, count, remark in checks + tokenizer_checks
    ]
    audit_table = Table("Audit", ["check", "found", ""], rows)
    return [_build_split_table(data, options.class_heading), audit_table], warnings


def _build_split_table(data: DatasetSplits, class_heading: str) -> Table:
    splits = {name: examples for name, examples in data.splits.items() if examples}
    total_row = ["all rows", *map(len, splits.values())]
    if not isinstance(data, LabeledDataset):
        return Table("Data", ["", *splits], [total_row])
    split_counts = list(map(count_classes, splits.values()))
    rows: list[list[Any]] = [
        [name, *(counts[name] for counts in split_counts)] for name in data.classes
    ]
    return Table(f"Data ({data.problem})", [class_heading, *splits], [*rows, total_row])


def _check_rows(data: DatasetSplits) -> list[AuditCheck]:
    examples = data.train + data.validation
    key_counts = Counter(example.key for example in examples)
    groups: dict[Any, list[Example]] = {key: [] for key, count in key_counts.items() if count > 1}
    for example in examples:
        if example.key in groups:
            groups[example.key].append(example)
    remark = "kept; case and punctuation are ignored"
    checks = [("repeated rows", len(examples) - len(key_counts), remark)]
    if len({example.label for example in examples}) > 1:
        conflicts = [group for group in groups.values() if len({e.label for e in group}) > 1]
        lines = ", ".join(str(example.line) for group in conflicts[:1] for example in group[:4])
        checks.append(
            ("texts with conflicting labels", len(conflicts), f"kept, as on lines {lines}")
        )
    for split in ("validation", "test"):
        checks.append((f"{split} rows also in training", sum(data.find_leaks(split)), "kept"))
    return checks


def _check_tokenizer(
    tokenizer: Any, texts: Sequence[str], language: str
) -> tuple[list[AuditCheck], list[str]]:
    stride = (1 + len(texts) // _SAMPLE_SIZE) | 1  # odd, so that both texts of pairs are sampled
    sample = [unicodedata.normalize("NFC", text[:2000]) for text in texts[::stride]]
    sequences = [tokens.ids.tolist() for tokens in tokenize(tokenizer, sample)]
    decoded_texts = tokenizer.batch_decode(sequences, skip_special_tokens=True)
    round_trips = list(zip(sample, decoded_texts, strict=True))
    unknown_count = sum(tokenizer.unk_token_id in token_ids for token_ids in sequences)
    lowercased_count = sum(
        text != text.lower() and decoded.islower() for text, decoded in round_trips
    )
    lost_accents = [letters for pair in round_trips if (letters := _find_lost_accents(*pair))]
    top_letters = " ".join(letter for letter, _ in Counter(chain(*lost_accents)).most_common(5))
    of_sample = f"of {len(sample):,} sampled"
    checks = [
        ("texts with unknown tokens", unknown_count, of_sample),
        ("texts that lose accents", len(lost_accents), f"{of_sample}: {top_letters}"),
        ("texts that lose capitals", lowercased_count, of_sample),
    ]
    word_count = sum(len(text.split()) for text in sample)
    tokens_per_word = sum(map(len, sequences)) / max(1, word_count)
    problems = []
    if unknown_count > max(2, 0.1 * len(sample)):
        problems.append(f"has no token for parts of {pluralize(unknown_count, 'text')} {of_sample}")
    if len(lost_accents) > 0.05 * len(sample) and language != "en":
        problems.append(f"strips the accents from {top_letters}")
    if (
        language not in ("en", *UNSPACED_LANGUAGES)
        and tokens_per_word > _MAX_TOKENS_PER_WORD
        and len(tokenizer) < _MIN_MULTILINGUAL_VOCAB_SIZE
    ):
        problems.append(f"splits a word into {tokens_per_word:.1f} tokens on average")
    warning = (
        f"The model does not match this {get_language_name(language)} text: its tokenizer "
        f"{' and '.join(problems)}. Choose a multilingual --model, or one for the language."
    )
    return checks, [warning] if problems else []


def _find_lost_accents(text: str, decoded: str) -> list[str]:
    """Return the accented letters of `text` that are missing from its `decoded` tokens."""
    decoded = unicodedata.normalize("NFD", decoded.lower())
    decomposed = {letter: unicodedata.normalize("NFD", letter) for letter in text.lower()}
    return [letter for letter, nfd in decomposed.items() if len(nfd) > 1 and nfd not in decoded]
