"""Convert between per-word tags and entity spans, by the rules of conlleval."""

import re
from collections.abc import Iterable, Sequence

OUTSIDE = "O"
_PREFIX = r"[BIESLU][-_]\w"
# A type can have several words, none of which is itself a tag: "B-PER I-PER O" is three tags.
_TAG = re.compile(rf"(?i)O|{_PREFIX}\S*(?: (?!O(?!\S)|{_PREFIX})\S+)*")
_TAG_START = re.compile(rf"(?i)O$|{_PREFIX}")

Entity = tuple[int, int, str]  # start word index, exclusive end word index, type


def is_tag(text: str) -> bool:
    """Return whether `text` is O, or a BIOES or BILOU prefix, `-` or `_`, and a type."""
    return bool(_TAG.fullmatch(text))


def split_tag_sequence(text: str) -> list[str]:
    """Split `text` at whitespace, except inside a type: `B-Work of art O` is two tags."""
    tags: list[str] = []
    for word in text.split():
        if tags and is_tag(f"{tags[-1]} {word}"):
            tags[-1] += f" {word}"
        else:
            tags.append(word)
    return tags


def split_tag(tag: str) -> tuple[str, str]:
    """Return the prefix and the type. A bare type, as in the IO scheme, has the prefix I."""
    return (tag[0].upper(), tag[2:]) if _TAG_START.match(tag) else ("I", tag)


def decode_entities(tags: Iterable[str]) -> list[Entity]:
    """Decode IOB1, IOB2 or IOBES tags. An I tag that cannot continue an entity starts one."""
    entities: list[Entity] = []
    open_type = ""
    for index, (prefix, entity_type) in enumerate(map(split_tag, tags)):
        if entity_type and entity_type == open_type and prefix in "IEL":
            entities[-1] = (entities[-1][0], index + 1, entity_type)
        elif entity_type:
            entities.append((index, index + 1, entity_type))
        open_type = entity_type if prefix in "BI" else ""
    return entities


def encode_entities(entities: Iterable[Entity], word_count: int) -> tuple[str, ...]:
    """Return the IOB2 tags of a sentence."""
    tags = [OUTSIDE] * word_count
    for start, end, entity_type in entities:
        tags[start:end] = [f"B-{entity_type}"] + [f"I-{entity_type}"] * (end - start - 1)
    return tuple(tags)


def list_tags(entity_types: Sequence[str]) -> list[str]:
    """Return O, followed by the B and I tags of each type."""
    return [
        OUTSIDE,
        *(f"{prefix}-{entity_type}" for entity_type in entity_types for prefix in "BI"),
    ]
