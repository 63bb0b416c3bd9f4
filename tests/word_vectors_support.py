"""Synthetic word vectors, with gensim as the reference implementation."""

import numpy as np
from gensim.models import KeyedVectors


def save_word_vectors(directory):
    """Write a binary word2vec file, and return its path and the same vectors in gensim.

    The 12 pairs (`ä0`, `b0`), ... differ by approximately the same offset. `B0` to `B2` are case
    variants of `b0` to `b2`.
    """
    rng = np.random.default_rng(0)
    bases, offset = rng.normal(size=(12, 8)), rng.normal(size=8)
    vectors = {f"ä{i}": base for i, base in enumerate(bases)}
    vectors |= {f"b{i}": base + offset + 0.5 * rng.normal(size=8) for i, base in enumerate(bases)}
    vectors |= {f"B{i}": vectors[f"b{i}"] + 0.3 * rng.normal(size=8) for i in range(3)}
    reference_vectors = KeyedVectors(8)
    reference_vectors.add_vectors(list(vectors), np.array(list(vectors.values()), np.float32))
    path = directory / "vectors.bin"
    reference_vectors.save_word2vec_format(path, binary=True)
    return path, reference_vectors
