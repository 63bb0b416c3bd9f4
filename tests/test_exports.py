"""The public names are listed once, in hfkit/__init__.pyi, and load lazily."""

import ast
import subprocess
import sys
from pathlib import Path

import hfkit


def test_all_equals_the_imports_of_the_stub():
    stub = ast.parse(Path(hfkit.__file__).with_suffix(".pyi").read_text("utf-8"))
    expected = [alias.asname for statement in stub.body for alias in statement.names]

    assert hfkit.__all__ == sorted(expected)


def test_every_public_name_resolves():
    assert [getattr(hfkit, name).__name__ for name in hfkit.__all__] == hfkit.__all__


def test_import_loads_no_submodule():
    code = "import sys, hfkit; print(*(name for name in sys.modules if name.startswith('hfkit.')))"

    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
