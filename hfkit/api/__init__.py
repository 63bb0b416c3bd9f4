"""The public functions: each validates its arguments, selects a task and calls it."""
