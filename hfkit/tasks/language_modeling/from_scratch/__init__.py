"""Training the small language models of hfkit.scratch."""
