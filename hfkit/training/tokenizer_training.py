"""Training a tokenizer for a new model."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from hfkit.errors import InputError

_SPECIAL_TOKENS = {
    "bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>",
}  # fmt: skip
_MAX_WORD_TOKENS = 10_000
_MAX_PROPER_NOUNS = 2000
_WORD_PATTERN = r" ?[\p{L}\p{M}\p{N}]+| ?\S|\s"  # includes the preceding space


def train_tokenizer(texts: Iterable[str], size: int = 12_000) -> Any:
    """Train a BPE tokenizer of at most `size` tokens, which appends `</s>` to each text.

    If nearly all `texts` are capitalized, the tokenizer lowercases the first letter and restores
    it in decoding, so that a sentence's first word needs no second token.
    """
    import tokenizers
    from tokenizers import pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    if size < 1:
        raise InputError(f"A vocabulary needs at least one token, not {size}.")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    texts = list(texts)
    capital_patterns = _build_capital_patterns(texts) if _are_capitalized(texts) else {}
    _set_case_rules(tokenizer, capital_patterns)
    # A word includes its preceding space, so decoding restores the text. Punctuation is isolated,
    # or "cat", "cat." and "cat?" would be three tokens.
    splitter = pre_tokenizers.Split(tokenizers.Regex(r"▁?[\p{P}\p{N}]"), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Metaspace(), splitter])
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size,
        # The embedding of a rare token stays untrained, so a small corpus gets fewer tokens.
        min_frequency=2 if len(texts) < 2000 else 5,
        special_tokens=[*_SPECIAL_TOKENS.values()],
        initial_alphabet=[*capital_patterns, *map(str.lower, capital_patterns)],
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        "$A </s>", special_tokens=[("</s>", tokenizer.token_to_id("</s>"))]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        model_input_names=["input_ids", "attention_mask"],
        **_SPECIAL_TOKENS,
    )


def update_case_rules(tokenizer: Any, targets: Iterable[str]) -> None:
    """Disable the capitalization that `train_tokenizer` added, if `targets` are not capitalized."""
    capitalizes = tokenizer.decode(tokenizer.encode("a"), skip_special_tokens=True) == "A"
    if capitalizes and not _are_capitalized(targets):
        _set_case_rules(tokenizer.backend_tokenizer, {})


def _set_case_rules(tokenizer: Any, capital_patterns: dict[str, str]) -> None:
    from tokenizers import Regex, decoders, normalizers

    base_rules = [normalizers.NFC(), normalizers.Replace(Regex(r"\s+"), " "), normalizers.Strip()]
    lowercase_rules = [
        normalizers.Replace(Regex(pattern), capital.lower())
        for capital, pattern in capital_patterns.items()
    ]
    uppercase_rules = [
        decoders.Replace(Regex(rf"\A{capital.lower()}(?!\p{{Lu}})"), capital)
        for capital in capital_patterns
    ]
    tokenizer.normalizer = normalizers.Sequence(base_rules + lowercase_rules)
    tokenizer.decoder = decoders.Sequence([decoders.Metaspace(), decoders.Fuse(), *uppercase_rules])


def _are_capitalized(texts: Iterable[str]) -> bool:
    case_counts = Counter((text[:1].isupper(), text[:1].islower()) for text in texts)
    return case_counts[True, False] >= 20 * case_counts[False, True]


def _build_capital_patterns(texts: Sequence[str]) -> dict[str, str]:
    """Map each capital to a regex that matches it at the start of a text, outside a proper noun."""
    first_words = Counter(match[0] for text in texts if (match := re.match(r"\w+", text)))
    inner_words = Counter(word for text in texts for word in re.findall(r"(?<=[\w,] )\w+", text))
    # A proper noun, or a German noun, is capitalized inside sentences too.
    proper_nouns = [
        word
        for word, _ in first_words.most_common()
        if word[0].isupper() and inner_words[word] > max(1, inner_words[word.lower()])
    ][:_MAX_PROPER_NOUNS]
    initials = {word[0] for word in first_words} | {word[0].upper() for word in inner_words}
    patterns = {}
    for capital in sorted(initials):
        if len(capital) == 1 and capital.isupper() and capital.lower().upper() == capital:
            suffixes = "".join(rf"|{noun[1:]}\b" for noun in proper_nouns if noun[0] == capital)
            patterns[capital] = rf"\A{capital}(?!\p{{Lu}}{suffixes})"
    return patterns


def train_lossless_tokenizer(texts: Sequence[str], tokenizer_type: str, alphabet: set[str]) -> Any:
    """Train a `char`, `bpe:N` or `word` tokenizer that falls back to the characters `alphabet`.

    No text is lost to an unknown token, so bits per character are comparable between the types.
    """
    import tokenizers
    from tokenizers import decoders, models, normalizers, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    special_tokens, characters = ["</s>", "<unk>"], sorted(alphabet)
    splitter = pre_tokenizers.Split(tokenizers.Regex(_WORD_PATTERN), "isolated")
    tokens = [*special_tokens, *characters]
    if tokenizer_type == "word":
        counts = Counter(word for text in texts for word, _ in splitter.pre_tokenize_str(text))
        # Words that occur once get no token, so that the model trains on the character fallback.
        top_words = counts.most_common(_MAX_WORD_TOKENS)
        tokens += [word for word, count in top_words if count > 1 and len(word) > 1]
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    # Without merges, a word is either one token or split into characters.
    model = models.BPE(vocabulary, [], unk_token="<unk>", ignore_merges=tokenizer_type == "word")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.NFC(), splitter
    tokenizer.decoder = decoders.Fuse()
    if tokenizer_type.startswith("bpe"):
        if (vocab_size := int(tokenizer_type.partition(":")[2])) <= len(tokens):
            raise InputError(
                f"{tokenizer_type} is too small: the characters take {len(tokens)} tokens."
            )
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=vocab_size, min_frequency=2, special_tokens=special_tokens,
            initial_alphabet=characters, show_progress=False,
        )  # fmt: skip
        tokenizer.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, model_input_names=["input_ids"], unk_token="<unk>",
        bos_token="</s>", eos_token="</s>", pad_token="</s>",
    )  # fmt: skip
