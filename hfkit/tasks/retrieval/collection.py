"""A corpus with judged queries."""

from dataclasses import dataclass
from functools import cached_property

from hfkit.data.columns import normalize_name


@dataclass(frozen=True)
class Query:
    id: str
    text: str  # empty if only the qrels have this id
    grades: dict[str, int]  # by document id

    @property
    def positives(self) -> list[str]:
        """The ids of the relevant documents."""
        return [name for name, grade in self.grades.items() if grade > 0]


@dataclass(frozen=True)
class Collection:
    """A corpus, and the judged queries of each split."""

    documents: dict[str, str]  # texts by id
    splits: dict[str, list[Query]]
    notes: list[str]
    has_qrels: bool  # False if it was built from pairs of a question and an answer

    @cached_property
    def index_by_id(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.documents)}

    def find_query_document(self, query: Query) -> int | None:
        """Return the index of the document that is `query` itself, as in ArguAna, or None.

        It has the query's id and, after any title, its text. Ids alone can coincide by chance.
        """
        text = self.documents.get(query.id)
        if not (self.has_qrels and text and query.text) or query.id in query.positives:
            return None
        is_same = f" {normalize_name(text)}".endswith(f" {normalize_name(query.text)}")
        return self.index_by_id[query.id] if is_same else None
