"""Retrieval: search, its evaluation, and the training of retrievers."""
