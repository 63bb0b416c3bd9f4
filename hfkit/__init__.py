"""Evaluate and fine-tune language models.

__init__.pyi lists the public names. Each is imported on first use, so `import hfkit` is fast.
"""

from functools import cache
from importlib import import_module


@cache
def _read_exports() -> dict[str, str]:
    """Map each name that __init__.pyi imports to its module."""
    stub = __loader__.get_data(__file__.rpartition(".")[0] + ".pyi").decode()
    statements = [line.split() for line in stub.splitlines() if line.startswith("from ")]
    return {name: module for _, module, _, name, *_ in statements}


def __getattr__(name: str) -> object:
    if name == "__all__":
        return __dir__()
    if name not in _read_exports():
        raise AttributeError(f"module 'hfkit' has no attribute {name!r}")
    return getattr(import_module(_read_exports()[name]), name)


def __dir__() -> list[str]:
    return sorted(_read_exports())
