"""Prompts and continuations of multiple choice questions, in lm-eval's format."""

from string import ascii_uppercase

from hfkit.data.conversations import ASSISTANT, SYSTEM, USER, Conversation
from hfkit.data.fewshot import get_prompt_labels
from hfkit.errors import InputError
from hfkit.tasks.multiple_choice.data import MultipleChoiceExample

_SUBJECT_HEADER = "The following are multiple choice questions (with answers) about {}.\n\n"


def select_style(style: str | None, examples: list[MultipleChoiceExample], notes: list[str]) -> str:
    """Return `style`, by default "letters", or "text" with a note if there are too many choices."""
    choice_count = max(len(example.texts) - 1 for example in examples)
    if style == "text" or choice_count <= len(ascii_uppercase):
        return style or "letters"
    cause = f"A question has {choice_count} choices, and there are {len(ascii_uppercase)} letters"
    if style:
        raise InputError(f"{cause}. Use --prompt text.")
    notes.append(f"{cause}, so --prompt is text.")
    return "text"


def format_prompt(
    example: MultipleChoiceExample, style: str, language: str
) -> tuple[str, list[str]]:
    """Return the prompt and each choice's continuation, which follows it after a space.

    With the style "letters", the prompt lists the choices and the continuations are their letters.
    With "text", the continuations are the choices.
    """
    question, choices = example.texts[0].strip(), list(example.texts[1:])
    question_label, answer_label = get_prompt_labels(language)
    if not question:  # a minimal pair
        return "", choices
    if style == "text":
        question = question.removeprefix(f"{question_label}: ")
        return f"{question_label}: {question}\n{answer_label}:", choices
    letters = list(ascii_uppercase[: len(choices)])
    options = "".join(f"{letter}. {text}\n" for letter, text in zip(letters, choices, strict=True))
    return f"{question}\n{options}{answer_label}:", letters


def build_fewshot_prefix(
    subject: str, examples: list[MultipleChoiceExample], style: str, language: str
) -> str:
    """Return the prefix of a subject's prompts: its header, then `examples` with their answers."""
    has_header = subject and style == "letters" and language == "en"
    prefix = _SUBJECT_HEADER.format(subject.replace("_", " ")) if has_header else ""
    for example in examples:
        prompt, continuations = format_prompt(example, style, language)
        prefix += f"{prompt} {continuations[example.gold_index]}\n\n"
    return prefix


def build_conversation(
    example: MultipleChoiceExample,
    shots: list[MultipleChoiceExample],
    style: str,
    language: str,
    system: str | None,
) -> Conversation:
    """Return `example` as the user's last message, after a pair of turns for each of `shots`.

    The system prompt is `system` followed by the subject's header, as in lm-eval.
    """
    header = build_fewshot_prefix(example.subject, [], style, language)
    turns = [(SYSTEM, "\n\n".join(filter(None, (system, header))))]
    for shot in shots:
        prompt, continuations = format_prompt(shot, style, language)
        turns += [(USER, prompt), (ASSISTANT, continuations[shot.gold_index])]
    turns.append((USER, format_prompt(example, style, language)[0]))
    return Conversation([{"role": role, "content": text} for role, text in turns if text])
