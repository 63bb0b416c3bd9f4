"""Metric definitions, one module per metric."""
