"""hfkit export"""

from pathlib import Path
from typing import Any

import hfkit
from hfkit.cli import Destination, define_command
from hfkit.cli.options import RANDOM_LIMIT, TEXT_COLUMNS, TRAINED_MODEL
from hfkit.options import Option


@define_command(
    hfkit.export,
    model=TRAINED_MODEL,
    out=Option("The directory to write.", Path, "DIR"),
    precision=Option("float32 or int8. Default: {default}."),
    data=Option("Labeled data, or scored pairs for an embedding model, to compare the metric on."),
    text=TEXT_COLUMNS,
    limit=RANDOM_LIMIT,
)
def main(destination: Destination, **arguments: Any) -> None:
    """Export a classifier, tagger or embedding model to ONNX, for deployment on a CPU.

    Checks the export against the PyTorch model, and reports its size, speed and error.
    """
    destination.show(hfkit.export(**arguments))
