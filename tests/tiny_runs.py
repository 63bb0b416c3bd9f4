"""Short training runs of a tiny encoder on synthetic rows."""

import json
from pathlib import Path

import hfkit

FIXTURES = Path(__file__).parent / "fixtures/format_1"
ENCODER = FIXTURES / "encoder"


def read_rows(dataset):
    """Return the records of the fixture file data/`dataset`.jsonl."""
    lines = (FIXTURES / f"data/{dataset}.jsonl").read_text().splitlines()
    return list(map(json.loads, lines))


def finetune_encoder(task, data, output_directory, model=ENCODER, arguments=None, **options):
    """Run `hfkit.finetune` on the CPU, for two steps unless `arguments` sets max_steps."""
    defaults = {"language": "en", "learning_rate": 1e-2, "batch_size": 8, "device": "cpu"}
    arguments = {"max_steps": 2} | (arguments or {})
    return hfkit.finetune(
        task, data, model, out=output_directory, arguments=arguments, **defaults | options
    )
