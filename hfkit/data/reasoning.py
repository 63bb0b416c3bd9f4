"""The reasoning block with which some models begin a response."""

import re

REASONING_START, REASONING_END = "<think>", "</think>"
_REASONING_PREFIX = re.compile(rf"(?s)\s*{REASONING_START}.*?(?:{REASONING_END}\s*|\Z)")


def find_answer_start(text: str) -> int:
    """Return the index after a leading reasoning block. An unclosed one fills the whole `text`."""
    match = _REASONING_PREFIX.match(text)
    return match.end() if match else 0
