"""One package per machine learning task. They do not import one another; see registry.py."""
