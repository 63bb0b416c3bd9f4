"""The bundled STS sample, and reference similarities of its pairs."""

import numpy as np
import pandas

from hfkit.data.load import SAMPLES

SAMPLE = pandas.read_csv(SAMPLES / "sts.tsv", sep="\t")
SENTENCES = {*SAMPLE["sentence1"], *SAMPLE["sentence2"]}


def compute_reference_similarities(embed_text):
    """Return the cosine similarity of each pair in SAMPLE, given a text-to-vector function."""
    first, second = (
        np.array([embed_text(text) for text in SAMPLE[column]], float)
        for column in ("sentence1", "sentence2")
    )
    return (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


def get_similarities(system):
    return [item["similarity"] for item in system.items]
