"""hfkit compare"""

from pathlib import Path
from typing import Any

import hfkit
from hfkit.cli import Destination, define_command
from hfkit.errors import InputError
from hfkit.options import REQUIRED, Option


@define_command(
    hfkit.compare,
    exclude=["a", "b", "more"],
    results=Option("", list[Path], "A.json B.json...", is_argument=True, default=REQUIRED),
)
def main(destination: Destination, results: list[Path], **arguments: Any) -> None:
    """Test whether saved results differ significantly, with a paired test.

    Takes the JSON that --out or --json wrote, from any command.
    """
    if len(results) < 2:
        raise InputError(f"Pass at least two saved results to compare, got {len(results)}.")
    destination.show(hfkit.compare(*results, **arguments))
