"""Views of a model's tokens, attention and hidden states."""
