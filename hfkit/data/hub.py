"""Load datasets from the Hugging Face Hub."""

import os
import re
from itertools import islice
from pathlib import Path
from typing import Any

from hfkit.data.hub_requests import HubAccessError, call_hub, find_hub_error, get_timeout
from hfkit.errors import InputError, format_first_line
from hfkit.progress import is_verbose

SHORT_NAMES = {
    "wikitext2": "Salesforce/wikitext:wikitext-2-raw-v1",
    "sst2": "stanfordnlp/sst2",
    "stsb": "sentence-transformers/stsb",
    "wikiann-en": "unimelb-nlp/wikiann:en",
    "squad2": "rajpurkar/squad_v2",
    "mmlu": "cais/mmlu:all",
    "tatoeba-fi-en": "sentence-transformers/parallel-sentences-tatoeba:en-fi",
}


def is_hub_id(name: str) -> bool:
    """Return whether `name` has the form `name` or `owner/name`.

    runs/ is the default output directory, so a name with that prefix is a mistyped path.
    """
    return bool(re.fullmatch(r"(?!runs/)\w[\w.-]*(/\w[\w.-]*)?", name))


def check_exists(name: str) -> None:
    """Raise InputError if `name` is neither a local path nor a possible Hub id."""
    repo = name.partition(":")[0]
    is_local = name == "-" or any(Path(path).expanduser().exists() for path in (name, repo))
    is_file_name = re.search(r"(?i)\.(txt|csv|tsv|jsonl?|parquet|xlsx?|ods|conll|gz|bz2|xz)$", repo)
    if not is_local and (is_file_name or not is_hub_id(repo)):
        raise InputError(f"Cannot read {name}: No such file or directory.")


def is_saved_dataset(path: Path) -> bool:
    """Return whether `path` is a directory that `save_to_disk` wrote."""
    has_shards = (path / "state.json").is_file() and any(path.glob("*.arrow"))
    return has_shards or (path / "dataset_dict.json").is_file()


def load_splits(name: str, streaming: bool = False) -> dict[str, Any]:
    """Return the Datasets of `ID[:CONFIG[:SPLIT]]` by split.

    ID may be a key of `SHORT_NAMES` or a local copy of a Hub repository. With `streaming`, a
    dataset that is not on this machine gives IterableDatasets, for `read_stream`.
    """
    repo, _, rest = name.partition(":")
    config, _, split = rest.partition(":")
    if repo in SHORT_NAMES:  # which fixes the config, so wikitext2:validation names a split
        split = split or config
        repo, _, config = SHORT_NAMES[repo].partition(":")
    check_exists(name)
    loaded = call_hub(
        f"The data set {repo}", lambda: _load_dataset(name, repo, config, split, streaming)
    )
    return dict(loaded) if isinstance(loaded, dict) else {split or "train": loaded}


def read_stream(rows: Any, name: str, limit: int | None) -> Any:
    """Return `rows`, a split of `name`, as a Dataset. An IterableDataset stops at `limit`."""
    from datasets import Dataset

    if isinstance(rows, Dataset):
        return rows
    records = call_hub(f"The data set {name}", lambda: list(islice(rows, limit)))
    return Dataset.from_list(records, rows.features)


def _load_dataset(name: str, repo: str, config: str, split: str, streaming: bool) -> Any:
    from huggingface_hub import dataset_info

    if is_remote := not Path(repo).expanduser().is_dir() and not _is_cached(repo):
        dataset_info(repo, timeout=get_timeout())  # fails faster than importing datasets
    import datasets

    show_progress = datasets.is_progress_bar_enabled()
    if not is_verbose():
        datasets.disable_progress_bars()
    try:
        if is_saved_dataset(path := Path(name).expanduser()):
            return datasets.load_from_disk(str(path))
        return datasets.load_dataset(
            repo, config or None, split=split or None, streaming=streaming and is_remote
        )
    except datasets.exceptions.DatasetNotFoundError as error:  # gated, private or missing
        raise HubAccessError(f"{format_first_line(error)}.") from error
    except ConnectionError:
        dataset_info(repo, timeout=get_timeout())  # raises the cause, which datasets discards
        raise
    except (ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        if find_hub_error(error):
            raise
        detail = " ".join(str(error).split("\n")[:2]).rstrip(". ")
        raise InputError(
            f"Cannot load {name}: {detail}. The full form is ID:CONFIG:SPLIT."
        ) from error
    finally:
        if show_progress:
            datasets.enable_progress_bars()


def _is_cached(repo: str) -> bool:
    from huggingface_hub.constants import HF_HOME

    cache = Path(os.environ.get("HF_DATASETS_CACHE", Path(HF_HOME, "datasets")))
    cache_key = repo.replace("/", "").replace("_", "").lower()
    return any(
        directory.name.replace("_", "").lower() == cache_key for directory in cache.glob("*")
    )
