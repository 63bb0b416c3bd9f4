"""Multiple choice and minimal pairs, scored by a causal language model."""
