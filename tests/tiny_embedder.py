"""Tiny SentenceTransformer models with random weights."""

import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny import save_tiny_model

RETRIEVAL_PROMPTS = {"query": "q: ", "document": "d: "}


def save_embedder(
    output_directory, model_type="bert", pooling="mean", include_prompt=True, **options
):
    """Save a model with Transformer, Pooling, Dense and Normalize modules, and return its path.

    `options` are keywords of SentenceTransformer, such as `prompts`.
    """
    encoder = save_tiny_model(model_type, output_directory / "encoder", transformers.AutoModel)
    model_modules = [
        modules.Transformer(str(encoder), max_seq_length=40),
        modules.Pooling(32, pooling, include_prompt),
        modules.Dense(32, 8),
        modules.Normalize(),
    ]
    model_directory = str(output_directory / "model")
    SentenceTransformer(modules=model_modules, **options).save(model_directory)
    return model_directory
