"""Semantic textual similarity, and fine-tuning sentence embeddings."""
