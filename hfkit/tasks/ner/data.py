"""Read named entity recognition data from a table with one row per word or per text."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

from hfkit.data import labels
from hfkit.data.columns import TAGS, normalize_name
from hfkit.data.examples import Example, count_classes
from hfkit.data.labeled import (
    ColumnOptions,
    LabeledDataset,
    build_labeled_dataset,
    read_training_splits,
)
from hfkit.data.load import RawDataset
from hfkit.data.table import Table, format_cell, parse_list_cell, parse_number, select_text_column
from hfkit.errors import InputError, UnlabeledError
from hfkit.progress import quote_user_text
from hfkit.tasks.ner import spans, tags
from hfkit.tasks.ner.conll import SECTION_MARKER

ENTITIES = "entities"
_WORD_ALIASES = "tokens token words word form sana sanat ord كلمة text sentence teksti lause mening"
_SENTENCE_ID_ALIASES = """sentence_id sent_id sent sentence sentence_# sentence_number sentence_idx
    lause mening"""
_TRAILING_PREFIX = re.compile(r"(?:(.+)[-_]|)([BI]|^[bi])")
_MAX_UNDELIMITED_WORDS = 100  # a table without sentence boundaries is one sentence up to this


@dataclass(frozen=True)
class NerExample(Example):
    """`label` is the tuple of IOB2 tags, one per word."""

    words: tuple[str, ...]

    @property
    def entities(self) -> list[tags.Entity]:
        assert isinstance(self.label, tuple)
        return tags.decode_entities(self.label)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(entity_type for *_, entity_type in self.entities)

    def encode_label(self, class_ids: dict[str, int]) -> Any:
        return [[start, end, class_ids[entity_type]] for start, end, entity_type in self.entities]


def _build_example(words: Sequence[str], entities: Sequence[tags.Entity], line: int) -> NerExample:
    return NerExample(
        (" ".join(words),), tags.encode_entities(entities, len(words)), line, tuple(words)
    )


def rename_entity_types(examples: Sequence[NerExample], names: dict[str, str]) -> list[NerExample]:
    """Look up each entity type in `names` by normalized name. An empty name drops its entities."""
    names = {labels.normalize_label_key(key): name for key, name in names.items()}
    return [
        _build_example(
            example.words,
            [
                (start, end, new_type)
                for start, end, entity_type in example.entities
                if (new_type := names.get(labels.normalize_label_key(entity_type), entity_type))
            ],
            example.line,
        )
        for example in examples
    ]


def get_type_map(label_map: dict[str, str], known_types: Iterable[str]) -> dict[str, str]:
    """Return the entries of `label_map` that rename entity types. A dropped type maps to ""."""
    type_map = {old: new for old, new in label_map.items() if not _is_whole_tag(old)}
    if unknown_types := type_map.keys() - set(map(labels.normalize_label_key, known_types)):
        type_list = ", ".join(labels.sort_labels(known_types)[:30])
        raise InputError(
            f"--label-map names {min(unknown_types)!r}, but the types are: {type_list}."
        )
    return {old: "" if new == tags.OUTSIDE else new for old, new in type_map.items()}


def load_ner_dataset(
    source: RawDataset,
    test: RawDataset | None,
    column_options: ColumnOptions,
    limit: int | None,
    seed: int,
) -> LabeledDataset:
    """Read the sentences, apply the label map, and create the missing splits.

    `test` overrides the test split of `source`. `limit` is the maximum row count of each supplied
    split.
    """
    splits, notes = read_training_splits(source, test, column_options, read_ner_examples)
    types = count_classes(chain(*splits.values()))
    names = labels.get_modal_spellings(types.elements()) | get_type_map(
        column_options.label_map, types
    )
    renamed_splits: dict[str, Any] = {
        split: rename_entity_types(examples, names) for split, examples in splits.items()
    }
    return build_labeled_dataset(
        source, test, renamed_splits, ENTITIES, column_options, limit, seed, notes
    )


def read_ner_examples(
    table: Table, column_options: ColumnOptions
) -> tuple[list[NerExample], list[str]]:
    """Return the examples and notes. Only label map entries that name whole tags are applied."""
    if len(column_options.text) > 1 or len(column_options.label) > 1:
        raise InputError("Entities take one --text, for the words, and one --label, for the tags.")
    candidates = map(table.get_column_index, column_options.label)
    span_columns = [
        column
        for column in (candidates if column_options.label else range(len(table.columns)))
        if spans.has_spans(table, column)
    ]
    if span_columns:
        return _read_span_examples(table, column_options, span_columns)
    tag_column = (
        table.get_column_index(column_options.label[0])
        if column_options.label
        else _find_tag_column(table)
    )
    word_column = (
        table.get_column_index(column_options.text[0])
        if column_options.text
        else _find_word_column(table, tag_column)
    )
    notes = [
        *table.notes,
        f"Word column: {table.columns[word_column]}. Tag column: {table.columns[tag_column]}.",
    ]
    if not any(set(_parse_words(cell)) - {"", "NA", "-1"} for cell in table.get_cells(tag_column)):
        raise UnlabeledError(f"{table.name} has no tags in its column {table.columns[tag_column]}.")
    has_row_per_word = _has_row_per_word(table, word_column, tag_column)
    sentences = list(
        (_group_word_rows if has_row_per_word else _iter_sentence_rows)(
            table, word_column, tag_column
        )
    )
    tag_map = _normalize_tags(
        Counter(tag for _, raw_tags, _ in sentences for tag in raw_tags), column_options.label_map
    )
    examples = []
    for words, raw_tags, row_indices in sentences:
        for tag, row_index in zip(raw_tags, row_indices, strict=True):
            if tag not in tag_map:
                is_number = parse_number(tag) is not None
                hint = " Name numbers with --label-map 0=O,1=B-PER." if is_number else ""
                raise InputError(
                    f"{table.format_location(row_index)} has the tag {tag!r}, where O or one like "
                    f"B-PER or I-PER is expected.{hint}"
                )
        entities = tags.decode_entities(tag_map[tag] for tag in raw_tags)
        examples.append(_build_example(words, entities, table.lines[row_indices[0]]))
    if not count_classes(examples):
        raise UnlabeledError(f"{table.name} has no sentence with an entity.")
    return examples, [note for note in notes if not (has_row_per_word and "empty row" in note)]


def _read_span_examples(
    table: Table, column_options: ColumnOptions, span_columns: list[int]
) -> tuple[list[NerExample], list[str]]:
    if len(span_columns) > 1:
        names = ", ".join(table.columns[column] for column in span_columns)
        raise InputError(f"{table.name} has spans in the columns {names}. Name one with --label.")
    text_column, notes = select_text_column(
        table, next(iter(column_options.text), None), excluded_columns=span_columns
    )
    rows, span_notes = spans.read_span_rows(table, text_column, span_columns[0])
    notes += [f"Span column: {table.columns[span_columns[0]]}.", *span_notes]
    examples = [_build_example(*row) for row in rows]
    if not count_classes(examples):
        raise UnlabeledError(f"{table.name} has no text with an entity.")
    return examples, notes


def _is_whole_tag(name: str) -> bool:
    return tags.is_tag(name) or parse_number(name) is not None


def _normalize_tags(tag_counts: Counter[str], label_map: dict[str, str]) -> dict[str, str]:
    """Map each valid tag spelling to its canonical tag. Invalid spellings are omitted."""
    tag_map = {old: new or tags.OUTSIDE for old, new in label_map.items() if _is_whole_tag(old)}
    mapped_tags = {
        tag: tag_map.get(labels.normalize_label_key(tag), labels.format_label(tag))
        for tag, _ in tag_counts.most_common()
    }
    if _uses_zero_as_outside(mapped_tags.values()):
        mapped_tags = {
            tag: tags.OUTSIDE if name == "0" else name for tag, name in mapped_tags.items()
        }
    # With bare types, bare prefixes or PER-B, the only well-formed tag is O.
    is_bare = {tag.upper() for tag in mapped_tags.values() if tags.is_tag(tag)} == {tags.OUTSIDE}
    normalized, type_spellings = {}, dict[str, str]()
    for tag, name in mapped_tags.items():
        if is_bare and (match := _TRAILING_PREFIX.fullmatch(name)):
            name = f"{match[2]}-{match[1] or 'ENTITY'}"
        if tags.is_tag(name) or (is_bare and any(map(str.isalpha, name))):
            prefix, entity_type = tags.split_tag(name)
            normalized[tag] = (
                f"{prefix}-{type_spellings.setdefault(normalize_name(entity_type), entity_type)}"
                if entity_type
                else prefix
            )
    return normalized


def _uses_zero_as_outside(tag_names: Iterable[str]) -> bool:
    """Return whether 0 is the only number among named tags, none of which is O."""
    names = set(map(str.upper, tag_names))
    return (
        len(names) > 1 and tags.OUTSIDE not in names and set(filter(str.isdecimal, names)) == {"0"}
    )


def _parse_words(cell: Any) -> list[str]:
    value = parse_list_cell(cell)
    return list(map(format_cell, value)) if isinstance(value, list) else format_cell(cell).split()


def _parse_tags(cell: Any) -> list[str]:
    value = parse_list_cell(cell)
    if isinstance(value, list):
        return [" ".join(format_cell(tag).split()) for tag in value]
    return tags.split_tag_sequence(format_cell(cell))


def _has_row_per_word(table: Table, word_column: int, tag_column: int) -> bool:
    """A word can contain a space, and so can a bare type, but a sentence has several of both.

    A cell with several words that include a tag is a sequence of tags, whatever the word count.
    """
    cells = zip(table.get_cells(word_column)[:1000], table.get_cells(tag_column), strict=False)
    return not any(
        len(row_tags := _parse_tags(tag_cell)) > 1
        and (len(_parse_words(word_cell)) > 1 or any(map(tags.is_tag, row_tags)))
        for word_cell, tag_cell in cells
    )


def _find_tag_column(table: Table) -> int:
    """Find it by name, or else take the last whose entities are not nested in an earlier one's."""
    if (named_column := table.find_column_by_alias(TAGS)) is not None:
        return named_column
    tag_column, outer_indices = None, set[int]()
    for column in range(len(table.columns)):
        rows = map(_parse_tags, table.get_cells(column)[:5000])
        # A cell without any tag counts once: it can be one bare type of several words.
        sample = [tag for row in rows for tag in (row if any(map(tags.is_tag, row)) else row[:1])]
        if _uses_zero_as_outside(sample):
            sample = [tags.OUTSIDE if tag == "0" else tag for tag in sample]
        if sum(map(tags.is_tag, sample)) <= len(sample) / 3:
            continue
        types = {i: name for i, (_, name) in enumerate(map(tags.split_tag, sample)) if name}
        is_nested = len(types) < len(outer_indices) and (
            len(types.keys() & outer_indices) >= 0.9 * len(types)
        )
        if not is_nested:
            # Syntactic chunks, as in CoNLL-2003, cover most words, including the entities.
            is_chunks = "NP" in types.values() or len(types) > 0.8 * len(sample)
            tag_column, outer_indices = column, set() if is_chunks else set(types)
    if tag_column is not None:
        return tag_column
    raise UnlabeledError(
        f"{table.name} has no column of tags such as O and B-PER; name it with --label. "
        + table.format_columns()
    )


def _find_word_column(table: Table, tag_column: int) -> int:
    if (named_column := table.find_column_by_alias(_WORD_ALIASES)) is not None:
        return named_column
    # Words have more distinct values than lemmas, parts of speech or sentence ids.
    distinct_counts = {
        column: len({text for text in table.sample(column) if any(map(str.isalpha, text))})
        for column in range(len(table.columns))
        if column != tag_column
    }
    if any(distinct_counts.values()):
        return max(distinct_counts, key=distinct_counts.__getitem__)
    raise InputError(f"{table.name} has no column of words; name it with --text.")


TaggedSentences = Iterator[tuple[list[str], list[str], Sequence[int]]]  # words, tags, row indices


def _iter_sentence_rows(table: Table, word_column: int, tag_column: int) -> TaggedSentences:
    for row_index, cells in enumerate(table.rows):
        words, row_tags = _parse_words(cells[word_column]), _parse_tags(cells[tag_column])
        if len(words) != len(row_tags):
            raise InputError(
                f"{table.format_location(row_index)} has {len(words)} words "
                f"but {len(row_tags)} tags."
            )
        if words:
            yield words, row_tags, [row_index] * len(words)


def _group_word_rows(table: Table, word_column: int, tag_column: int) -> TaggedSentences:
    """Yield sentences, which end at an empty row, a new sheet or file, or a new sentence id."""
    boundaries = {0, *table.empty_rows, len(table.rows)}
    if (id_column := table.find_column_by_alias(_SENTENCE_ID_ALIASES)) not in (None, word_column):
        assert id_column is not None
        sentence_ids = [
            (index, sentence_id)
            for index, sentence_id in enumerate(table.get_texts(id_column))
            if sentence_id.strip()
        ]
        boundaries |= {
            index
            for (_, previous_id), (index, sentence_id) in pairwise(sentence_ids)
            if sentence_id != previous_id
        }
    if len(boundaries) == 2 and len(table.rows) > _MAX_UNDELIMITED_WORDS:
        preview = quote_user_text(" ".join(table.get_texts(word_column)), 50)
        raise InputError(
            f"{table.name} does not show where its sentences end. Put an empty line after each, "
            f"or add a column sentence_id. It starts {preview}."
        )
    boundaries |= {
        index
        for index, (previous, current) in enumerate(pairwise(table.origins), 1)
        if previous != current
    }
    words, word_tags = table.get_texts(word_column), table.get_texts(tag_column)
    markers = {
        index
        for index, (word, tag) in enumerate(zip(words, word_tags, strict=True))
        if word == "-DOCSTART-" or (not tag and SECTION_MARKER.fullmatch(word))
    }
    for start, end in pairwise(sorted(boundaries | markers | {index + 1 for index in markers})):
        if start not in markers:
            yield words[start:end], word_tags[start:end], range(start, end)
