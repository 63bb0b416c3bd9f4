"""The texts and the options of `perplexity`, which are validated before a model is loaded."""

import unicodedata
from dataclasses import dataclass

from hfkit.data.texts import TextCollection
from hfkit.errors import InputError, check_choice
from hfkit.inference.windows import PROTOCOLS
from hfkit.progress import pluralize


def select_scored_texts(
    source: TextCollection, limit: int | None, protocol: str
) -> tuple[dict[int, str], list[str]]:
    """Return the first `limit` non-blank texts by their input index, and notes on the selection.

    With the protocol `hf-guide`, they are joined into one text.
    """
    non_blank = [(index, text) for index, text in enumerate(source.texts) if text.strip()]
    if not non_blank:
        raise InputError(f"There is nothing to score in {source.name}. Pass at least one word.")
    selected, notes = dict(non_blank[:limit]), list(source.notes)
    if len(selected) < len(non_blank):
        total = "" if source.is_partial else f" of {len(non_blank):,}"
        notes.append(f"Scored the first {len(selected):,}{total} texts.")
    rows = source.texts[: max(selected) + 1] if limit else source.texts
    if protocol == "hf-guide":
        if source.from_lines:  # match the rows of WikiText on the Hub, which the guide reads
            rows = [line + "\n" if line.strip() else "" for line in rows]
        if len(rows) > 1:
            notes.append(f"Joined {len(rows):,} rows with blank lines, as the guide does.")
        return {0: "\n\n".join(rows)}, notes
    if blank_count := len(rows) - len(selected):
        notes.append(f"Skipped {pluralize(blank_count, 'blank text')}.")
    texts = selected.values()
    if padded_count := sum(text.strip(" \t") != text for text in texts):
        notes.append(f"Scored the spaces that begin or end {pluralize(padded_count, 'text')}.")
    if decomposed_count := sum(not unicodedata.is_normalized("NFC", text) for text in texts):
        notes.append(
            f"Scored {pluralize(decomposed_count, 'text')} as written, though not in Unicode form "
            "NFC (for example, ä stored as a and ¨), which raises perplexity."
        )
    return selected, notes


@dataclass(frozen=True)
class PerplexityOptions:
    """Which tokens are scored, and with how much context. See docs/perplexity.md."""

    bos: bool = True
    eos: bool | None = None  # None scores EOS only if hfkit trained the model to predict it
    context: int | None = None
    stride: int | None = None
    protocol: str = "hfkit"
    surprisal: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("--protocol", self.protocol, PROTOCOLS)
        if self.surprisal is not None:
            check_choice("--surprisal", self.surprisal, ("tokens", "words"))
        if self.context is not None and self.context < 2:
            raise InputError(f"--context must be at least 2 tokens, not {self.context}.")
        if self.stride is not None and not 1 <= self.stride <= (self.context or self.stride):
            raise InputError(f"--stride must be between 1 and --context, not {self.stride}.")
        if self.protocol == "lm-eval" and (self.stride is not None or not self.bos):
            raise InputError(
                "--protocol lm-eval sets the stride and BOS token. Omit --stride and --no-bos."
            )

    @property
    def requires_causal_lm(self) -> bool:
        return bool(self.eos) or not self.bos or self.stride is not None or self.protocol != "hfkit"
