"""Applying each type of model to texts or token ids."""
