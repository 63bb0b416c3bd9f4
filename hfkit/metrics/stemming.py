"""Stemmers: Porter for English, as in rouge-score and METEOR, and Snowball otherwise."""

from collections.abc import Callable

from hfkit.data.language import LANGUAGE_NAMES


def get_stemmer(language: str) -> tuple[str, Callable[[str], str]] | None:
    """Return the name and the uncached function of the stemmer for `language`, or None."""
    if language == "en":
        from nltk.stem.porter import PorterStemmer

        return "porter", PorterStemmer().stem
    import Stemmer

    name = LANGUAGE_NAMES.get(language, "").lower()
    if name not in Stemmer.algorithms():
        return None
    return f"snowball-{name}", Stemmer.Stemmer(name, maxCacheSize=0).stemWord
