"""Batch generation, and the evaluation of generated answers."""
