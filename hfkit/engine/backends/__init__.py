"""Inference libraries other than torch."""
