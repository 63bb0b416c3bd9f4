"""The command line: one module per command, generated from its public function's signature.

Recipes import the names below to behave as the commands do.
"""

from hfkit.cli.command import define_command, run
from hfkit.cli.output import Destination

__all__ = ["Destination", "define_command", "run"]
