"""Loading, batching and running models: the optimizations that all tasks share."""
