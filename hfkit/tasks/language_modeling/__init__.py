"""Perplexity and surprisal, and language models trained from scratch."""
