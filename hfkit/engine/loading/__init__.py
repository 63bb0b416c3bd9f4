"""Resolving, downloading and loading checkpoints and tokenizers."""
