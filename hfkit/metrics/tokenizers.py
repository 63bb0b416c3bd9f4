"""sacrebleu's tokenizers for BLEU and METEOR, with a fast path for the default, 13a."""

import re
from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU

from hfkit.data.language import detect_script
from hfkit.errors import HfkitError, check_choice, format_first_line
from hfkit.metrics.base import Corpus, MetricOptions

_TOKENIZER_BY_SCRIPT = {"spaced": "13a", "han": "zh", "kana": "char", "other": "char"}
# The characters that 13a makes separate tokens.
_13A_SYMBOL = re.compile(
    r"""( [!-&(-/:-@\[-`{-~]                   # ASCII punctuation except the apostrophe
          (?<! (?<![0-9]) - )                  # a hyphen only after a digit
          (?! (?<=[0-9][.,]) [0-9] ) )         # no period or comma between two digits
    """,
    re.VERBOSE,
)
# Input that the fast path does not support: 13a joins lines, unescapes markup, and consumes
# consecutive periods and commas before a digit in pairs.
_13A_FALLBACK = re.compile(r"[\n&<.,](?:(?<![.,])|[.,][0-9])")


def build_bleu_tokenizer(corpus: Corpus, options: MetricOptions, **settings: Any) -> BLEU:
    """Return a sacrebleu BLEU with `options.tokenize`, or the default for the references' script.

    `settings` are further keywords of `BLEU`.
    """
    name = options.tokenize or _TOKENIZER_BY_SCRIPT[detect_script(corpus.first_references)]
    check_choice("--tokenize", name, list(BLEU.TOKENIZERS))
    try:
        return BLEU(options.lowercase, tokenize=name, **settings)
    except (ImportError, RuntimeError, OSError) as error:
        hint = f" Install sacrebleu[{name[:2]}]." if name.endswith("mecab") else ""
        raise HfkitError(
            f"Cannot load the tokenizer {name}: {format_first_line(error)}.{hint}"
        ) from error


def tokenize_texts(bleu: BLEU, texts: Sequence[str]) -> list[list[str]]:
    """Return the tokens that `bleu` produces for each of `texts`."""
    is_13a = bleu.tokenizer_signature == "13a"
    return [
        " ".join(_13A_SYMBOL.split(text.lower() if bleu.lowercase else text)).split()
        if is_13a and not _13A_FALLBACK.search(text)
        else bleu._preprocess_segment(text).split()
        for text in texts
    ]
