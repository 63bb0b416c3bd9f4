"""Reading files and Hub datasets, independently of the task."""
