"""Static embeddings: a word-vector file, a Model2Vec model, or a model's input embeddings."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hfkit.data.formats.word_vectors import read_vectors
from hfkit.data.language import normalize_word, split_words
from hfkit.engine.loading.checkpoints import Checkpoint, resolve_checkpoint
from hfkit.engine.loading.model_files import read_json_object
from hfkit.errors import InputError
from hfkit.options import ModelOptions

VECTORS_FILE = "vectors.txt"  # in a run directory of `hfkit train words`


@dataclass(frozen=True, repr=False)
class StaticEmbeddings:
    """An embedding matrix with its vocabulary."""

    model_info: dict[str, Any]
    table: np.ndarray  # [tokens, dimensions]
    tokens: Callable[[], list[str]]  # returns the token of each row
    encode: Callable[[Sequence[str]], list[Any]]  # each text's row indices, without unknown words
    parameters: int  # the parameter count of the complete matrix
    tokenizer: Any = None


def find_vectors(source: Any, options: ModelOptions) -> Any:
    """Return the Path of a word-vector file, or else the result of `resolve_checkpoint`."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        for file in (path, path / VECTORS_FILE):
            if file.is_file():
                options.reject_revision(f"the local file {file}")
                return file
        if path.suffix in (".txt", ".vec", ".bin", ".gz") and not path.exists():
            return path
    return resolve_checkpoint(source, options)


def load_static_embeddings(
    source: Any,
    options: ModelOptions,
    texts: Sequence[str] | None = None,
    max_words: int | None = None,
) -> StaticEmbeddings:
    """Load the embeddings of `source`, a result of `find_vectors`.

    From a word-vector file, only the words in `texts` are kept, and at most `max_words` rows.
    """
    if isinstance(source, Path):
        return _load_vector_file(source, texts, max_words)
    if isinstance(source, Checkpoint) and not source.base:
        config = read_json_object(source.directory / "config.json")
        if config.get("model_type") == "model2vec" or "StaticModel" in str(config):
            return _load_model2vec(source)
    from hfkit.engine.encoder import load_encoder_model

    return _extract_input_embeddings(load_encoder_model(source, options))


def _extract_input_embeddings(loaded: Any) -> StaticEmbeddings:
    from hfkit.engine.tokenization import tokenize

    tokenizer = loaded.tokenizer
    if loaded.model.get_input_embeddings() is None:
        raise InputError(f"{loaded.name} has counts, not vectors. Choose a neural model.")
    matrix = loaded.model.get_input_embeddings().weight.detach().float().cpu().numpy()
    return StaticEmbeddings(
        loaded.model_info,
        matrix[: len(tokenizer)],
        lambda: tokenizer.convert_ids_to_tokens(list(range(len(tokenizer)))),
        lambda texts: [tokens.ids for tokens in tokenize(tokenizer, texts)],
        matrix.size,
        tokenizer,
    )


def compute_mean_vectors(
    embeddings: StaticEmbeddings, texts: Sequence[str]
) -> tuple[np.ndarray, int]:
    """Return each text's mean vector, and the count of texts with no known word, which get 0."""
    text_ids, zeros = embeddings.encode(texts), np.zeros(embeddings.table.shape[1], np.float32)
    means = [embeddings.table[ids].mean(0) if len(ids) else zeros for ids in text_ids]
    return np.stack(means), sum(not len(ids) for ids in text_ids)


def _load_vector_file(
    path: Path, texts: Sequence[str] | None, max_words: int | None
) -> StaticEmbeddings:
    vocabulary = None if texts is None else {word for text in texts for word in split_words(text)}
    words, matrix, word_count = read_vectors(path, vocabulary, max_words)
    # Files are sorted by frequency, so the first spelling represents all case variants of a word.
    indices = {normalize_word(word): index for index, word in reversed(list(enumerate(words)))}

    def encode(texts: Sequence[str]) -> list[list[int]]:
        return [[indices[word] for word in split_words(text) if word in indices] for text in texts]

    model_info = {"id": str(path), "revision": None}
    return StaticEmbeddings(model_info, matrix, lambda: words, encode, word_count * matrix.shape[1])


def _load_model2vec(checkpoint: Checkpoint) -> StaticEmbeddings:
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerFast

    tensors = load_file(checkpoint.weights[0])
    matrix = tensors["embeddings"].astype(np.float32)
    matrix = matrix[tensors["mapping"]] if "mapping" in tensors else matrix
    matrix = matrix * tensors["weights"][:, None] if "weights" in tensors else matrix
    tokenizer = Tokenizer.from_file(str(checkpoint.directory / "tokenizer.json"))
    tokenizer.no_padding()
    unk_token_id = tokenizer.token_to_id(getattr(tokenizer.model, "unk_token", None) or "[UNK]")

    def encode(texts: Sequence[str]) -> list[list[int]]:
        return [
            [token_id for token_id in encoding.ids if token_id != unk_token_id]
            for encoding in tokenizer.encode_batch(list(texts), add_special_tokens=False)
        ]

    return StaticEmbeddings(
        {"id": checkpoint.name, "revision": checkpoint.revision},
        matrix.astype(np.float32),
        lambda: [tokenizer.id_to_token(index) or "" for index in range(len(matrix))],
        encode,
        tensors["embeddings"].size,
        PreTrainedTokenizerFast(tokenizer_object=tokenizer),
    )
