"""Unit word vectors from a file or a model's input embeddings, and their nearest neighbors."""

import difflib
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from hfkit.data.language import normalize_word
from hfkit.errors import InputError
from hfkit.inference.static_embeddings import StaticEmbeddings
from hfkit.results import Table

_WORD_START_PREFIXES = ("Ġ", "▁", " ")


@dataclass(frozen=True, repr=False)
class WordVectors:
    """A vocabulary of whole words, with a unit vector for each."""

    model_info: dict[str, Any]
    words: list[str]
    vectors: np.ndarray  # [words, embedding size]
    variants: dict[str, list[int]]  # normalized word -> rows of its spellings, most frequent first
    tokenizer: Any

    def get_row_index(self, word: str) -> int:
        """Return the row of `word`, or else of its most frequent case variant.

        Raises InputError for an out-of-vocabulary word, with its tokens or with similar words.
        """
        word = unicodedata.normalize("NFC", word)
        if rows := self.variants.get(normalize_word(word)):
            return next((row for row in rows if self.words[row] == word), rows[0])
        name = self.model_info["id"]
        if self.tokenizer and len(tokens := self.tokenizer.tokenize(word)) > 1:
            raise InputError(
                f"{name} has no single token for {word!r}, only the subwords: {' '.join(tokens)}"
            )
        matches = difflib.get_close_matches(normalize_word(word), list(self.variants)[:50_000], 3)
        hint = f" Similar spellings: {', '.join(matches)}." if matches else ""
        raise InputError(f"{name} has no vector for {word!r}.{hint}")


def build_word_vectors(embeddings: StaticEmbeddings) -> WordVectors:
    """Select the whole words of `embeddings`, and normalize their vectors to unit length."""
    words_by_id = _select_whole_words(embeddings.tokenizer, embeddings.tokens())
    matrix, words = embeddings.table, list(words_by_id.values())
    vectors = matrix if len(words) == len(matrix) else matrix[list(words_by_id)]
    vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
    variants = defaultdict(list)
    for row, word in enumerate(words):
        variants[normalize_word(word)].append(row)
    return WordVectors(embeddings.model_info, words, vectors, dict(variants), embeddings.tokenizer)


def _select_whole_words(tokenizer: Any, tokens: list[str]) -> dict[int, str]:
    """Return the words by token id, excluding special tokens and continuation subwords."""
    tokens_by_id = dict(enumerate(tokens))
    if tokenizer is None:
        return tokens_by_id
    for special_id in tokenizer.all_special_ids:
        tokens_by_id.pop(special_id, None)
    word_start_tokens = {
        token_id: token
        for token_id, token in tokens_by_id.items()
        if token.startswith(_WORD_START_PREFIXES) and len(token) > 1
    }
    if len(word_start_tokens) > len(tokens_by_id) / 10:
        return {
            token_id: tokenizer.convert_tokens_to_string([token]).strip()
            for token_id, token in word_start_tokens.items()
        }
    return {
        token_id: token
        for token_id, token in tokens_by_id.items()
        if not re.match(r"##.|\[unused\d", token)
    }


def split_expressions(arguments: list[str]) -> list[str]:
    """Split `arguments` into words and expressions. An expression can span several arguments."""
    expressions = re.findall(r"\S+(?: [-+] \S+)*", " ".join(" ".join(arguments).split()))
    if not expressions:
        raise InputError("Pass at least one word.")
    return expressions


def build_neighbor_table(vectors: WordVectors, expression: str, top_k: int) -> Table:
    """Return the `top_k` words by cosine similarity to `expression`, without its own words."""
    terms = expression.split()
    has_unspaced_operator = len(terms) == 1 and "+" in expression[1:]
    if has_unspaced_operator and normalize_word(expression) not in vectors.variants:
        terms = re.split(r"([-+])", expression)
    query_rows = list(map(vectors.get_row_index, terms[::2]))
    signs = [1, *(1 if operator == "+" else -1 for operator in terms[1::2])]
    query_vector = np.array(signs, np.float32) @ vectors.vectors[query_rows]
    if not (norm := np.linalg.norm(query_vector)) > 1e-6:
        raise InputError(f"{expression} is the zero vector, which has no neighbors.")
    cosines = vectors.vectors @ (query_vector / norm)
    nearest_rows = np.argsort(-cosines, kind="stable")[: top_k + len(query_rows)]
    neighbors = [
        [vectors.words[row], round(float(cosines[row]), 4)]
        for row in nearest_rows
        if row not in query_rows
    ]
    return Table(f"Nearest to {expression}", ["word", "cosine"], neighbors[:top_k])
