"""Shared training code: arguments, the Trainer, the run directory, the audit, the model card."""
