"""The configs of the language models to train, which are validated before torch loads.

The field names of both dataclasses are keys of settings.json, and `--resume` compares them.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from hfkit.errors import InputError, check_choice

DEFAULT_GPT_WIDTH = 64
_DEFAULT_CONTEXTS = {"ngram": 2, "mlp": 3, "gpt": 64}  # tokens
_MAX_CONTEXTS = {"ngram": 32, "mlp": 256, "gpt": 2048}


@dataclass(frozen=True)
class ArchitectureConfig:
    """The hyperparameters of all architectures. Each reads those that apply to it."""

    add_k: float | None
    width: int | None
    hidden: int
    layers: int
    heads: int
    positions: str

    def __post_init__(self) -> None:
        check_choice("--positions", self.positions, ("learned", "sinusoidal"))
        for name in ("add_k", "width", "layers", "heads"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise InputError(f"--{name.replace('_', '-')} must be more than 0, not {value}.")
        if self.hidden < 0:
            raise InputError(f"--hidden must be 0 or more, not {self.hidden}.")


@dataclass(frozen=True)
class ScratchLmConfig:
    arch: str
    context: int
    tokenizer: str
    shape: ArchitectureConfig

    @property
    def name(self) -> str:
        return f"{self.arch}-{self.context}-{self.tokenizer.replace(':', '')}"


def build_configs(
    archs: Sequence[str],
    contexts: Sequence[int],
    tokenizers: Sequence[str],
    architecture: ArchitectureConfig,
) -> list[ScratchLmConfig]:
    """Return each distinct combination. With no `contexts`, each of `archs` gets its default."""
    configs, gpt_width = [], architecture.width or DEFAULT_GPT_WIDTH
    user_contexts: Sequence[int | None] = contexts or (None,)
    for arch, user_context, tokenizer in product(archs, user_contexts, tokenizers):
        check_choice("--arch", arch, _DEFAULT_CONTEXTS)
        if not re.fullmatch(r"char|word|bpe:[1-9]\d*", tokenizer):
            raise InputError(f"--tokenizer cannot be {tokenizer!r}. Choose char, bpe:N or word.")
        context = _DEFAULT_CONTEXTS[arch] if user_context is None else user_context
        min_context, max_context = 0 if arch == "ngram" else 1, _MAX_CONTEXTS[arch]
        if not min_context <= context <= max_context:
            raise InputError(
                f"--context must be from {min_context} to {max_context} for {arch}, not {context}."
            )
        if arch == "gpt" and gpt_width % architecture.heads:
            raise InputError(f"--width {gpt_width} must be a multiple of --heads.")
        configs.append(ScratchLmConfig(arch, context, tokenizer, architecture))
    return list(dict.fromkeys(configs))
