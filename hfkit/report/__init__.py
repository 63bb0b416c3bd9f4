"""Renderers of a Result: terminal, HTML, Markdown and LaTeX. They know no task."""
