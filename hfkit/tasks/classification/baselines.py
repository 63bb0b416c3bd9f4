"""The baseline of a fine-tuned classifier: a linear model on TF-IDF features."""

import warnings
from itertools import compress
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_union

from hfkit.data.examples import Example
from hfkit.data.labeled import LabeledDataset
from hfkit.data.labels import MULTI_LABEL, REGRESSION

_MAX_TRAINING_ROWS = 100_000


def predict_tfidf_baseline(data: LabeledDataset, balanced: bool) -> list[Any]:
    """Fit the baseline on the training split, and return its labels for the test split.

    `balanced` weights the classes inversely to their frequency.
    """
    train_examples = data.train[:: 1 + len(data.train) // _MAX_TRAINING_ROWS]
    vectorizer_kwargs = {"sublinear_tf": True, "max_features": 200_000}
    # Character n-grams matter in a language with rich morphology, such as Finnish.
    vectorizer = make_union(
        TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|\S", **vectorizer_kwargs),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), **vectorizer_kwargs),
    )

    def extract_features(examples: list[Example], transform: Any) -> Any:
        rows = transform([text for example in examples for text in example.texts]).tocsr()
        if len(examples[0].texts) == 1:
            return rows
        first, second = rows[::2], rows[1::2]
        products = first.multiply(second)
        return sparse.hstack([abs(first - second), products, products.sum(1)], format="csr")

    train_features, test_features = (
        extract_features(train_examples, vectorizer.fit_transform),
        extract_features(data.test, vectorizer.transform),
    )
    targets = np.array(data.encode_targets(train_examples))
    if data.problem == REGRESSION:
        return Ridge().fit(train_features, targets[:, 0]).predict(test_features).tolist()
    class_weight = "balanced" if balanced else None
    model = OneVsRestClassifier(
        LogisticRegression(
            C=4, solver="liblinear", dual=True, class_weight=class_weight, random_state=0
        )
    )
    with warnings.catch_warnings(
        action="ignore"
    ):  # about a class that is in every row, for example
        predictions = model.fit(train_features, targets).predict(test_features)
    if data.problem == MULTI_LABEL:
        return [list(compress(data.classes, row)) for row in predictions]
    return [data.classes[index] for index in predictions]
