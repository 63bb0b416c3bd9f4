"""bert-score's tuned layers and rescaling baselines."""

from importlib.resources import files

import numpy as np
from bert_score.utils import model2layers

from hfkit.errors import InputError

# bert-score lists the models of these Hub namespaces by their legacy ids, which have no namespace.
_LEGACY_NAMESPACES = ("google-bert", "FacebookAI", "distilbert", "albert", "xlnet", "google-t5")


def get_tuned_layer(model_id: str) -> int | None:
    """Return bert-score's tuned layer for `model_id`, or None for an unlisted model."""
    return model2layers.get(_to_legacy_id(model_id))


def load_baseline(model_id: str, language: str, layer: int) -> np.ndarray:
    """Return the mean precision, recall and F1 of unrelated sentences at `layer`."""
    path = files("bert_score") / "rescale_baseline" / language / f"{_to_legacy_id(model_id)}.tsv"
    if get_tuned_layer(model_id) is None or not path.is_file():
        raise InputError(
            f"bert-score has no baseline for {model_id} in language {language}. Omit --rescale."
        )
    return np.loadtxt(path.read_text().splitlines(), delimiter=",", skiprows=1)[layer, 1:]


def _to_legacy_id(model_id: str) -> str:
    namespace, _, name = model_id.partition("/")
    return name if namespace in _LEGACY_NAMESPACES else model_id
