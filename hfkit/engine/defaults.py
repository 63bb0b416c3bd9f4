"""Default encoders by language. Those of the fine-tuning tasks are in tasks/registry.py."""

ANY_LANGUAGE = "*"
ENCODERS = {
    # The defaults of bert-score, so that scores are comparable with published ones.
    "bertscore": {
        "en": "FacebookAI/roberta-large",
        "zh": "google-bert/bert-base-chinese",
        ANY_LANGUAGE: "google-bert/bert-base-multilingual-cased",
    },
    "sts": {
        "en": "google-bert/bert-base-uncased",
        ANY_LANGUAGE: "google-bert/bert-base-multilingual-cased",
    },
    "embed": {
        "en": "sentence-transformers/all-MiniLM-L6-v2",
        ANY_LANGUAGE: "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    },
}


def get_default_encoder(purpose: str, language: str) -> str:
    """Return the Hub id for a key of ENCODERS and a language code."""
    return ENCODERS[purpose].get(language, ENCODERS[purpose][ANY_LANGUAGE])
