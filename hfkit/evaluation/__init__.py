"""Code that all evaluations share: the configuration and the Result builder."""
