"""Selecting few-shot examples, and the words that label a question and its answer in a prompt."""

import random
from collections import defaultdict
from typing import Any, Protocol, TypeVar

from hfkit.errors import InputError

FEWSHOT_SPLITS = ("dev", "train", "validation")  # in order of preference
_PROMPT_LABELS = {
    "en": ("Question", "Answer"),
    "fi": ("Kysymys", "Vastaus"),
    "sv": ("Fråga", "Svar"),
    "ar": ("السؤال", "الإجابة"),
}


class FewshotExample(Protocol):
    @property
    def subject(self) -> str: ...

    @property
    def exact_key(self) -> Any: ...


T = TypeVar("T", bound=FewshotExample)


def get_prompt_labels(language: str) -> tuple[str, str]:
    """Return the words for question and answer in `language`, or in English."""
    return _PROMPT_LABELS.get(language, _PROMPT_LABELS["en"])


def select_fewshot_examples(
    test_examples: list[T],
    fewshot_pool: list[T],
    shots: int,
    seed: int,
    notes: list[str],
) -> tuple[list[T], dict[str, list[T]]]:
    """Return the examples to score, and `shots` few-shot examples per subject. They are disjoint.

    The few-shot examples are the first of `fewshot_pool` or, if it is empty, a random sample of
    `test_examples`. Appends to `notes` if test examples are excluded.
    """
    fewshot_examples: dict[str, list[T]] = defaultdict(list)
    if not shots:
        return test_examples, fewshot_examples
    subjects = {example.subject for example in test_examples}
    if not fewshot_pool:
        fewshot_pool = random.Random(seed).sample(test_examples, len(test_examples))
        notes.append(
            f"With no dev split, {shots} questions{' per subject' * any(subjects)} are few-shot "
            "examples, and are not scored."
        )
    for example in fewshot_pool:
        if example.subject in subjects and len(fewshot_examples[example.subject]) < shots:
            fewshot_examples[example.subject].append(example)
    fewshot_keys = {
        (example.subject, example.exact_key)
        for group in fewshot_examples.values()
        for example in group
    }
    scored_examples = [
        example
        for example in test_examples
        if (example.subject, example.exact_key) not in fewshot_keys
    ]
    for subject in sorted(subjects):
        if len(fewshot_examples[subject]) < shots or not scored_examples:
            raise InputError(
                f"{subject or 'The data'} has too few questions for {shots} few-shot examples and "
                "a test set. Lower --shots."
            )
    if excluded_count := len(test_examples) - len(scored_examples):
        notes.append(f"Excluded {excluded_count:,} questions that are few-shot examples.")
    return scored_examples, fewshot_examples
