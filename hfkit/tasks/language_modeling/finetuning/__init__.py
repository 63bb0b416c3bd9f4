"""Continued pretraining and instruction tuning of a pretrained language model."""
