"""Greedy decoding and sampling with a causal language model."""
