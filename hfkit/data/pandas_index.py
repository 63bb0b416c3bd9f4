"""The index of a DataFrame or Series as output columns."""

from typing import Any


def get_index_columns(source: Any, column_names: list[str]) -> dict[str, list[Any]]:
    """Return the values of each level of a pandas index, under names not in `column_names`.

    The result is empty for the default index, which the row order already gives.
    """
    index = getattr(source, "index", None)
    if index is None or not hasattr(index, "get_level_values"):
        return {}
    if index.names == [None] and index.tolist() == list(range(len(index))):
        return {}
    columns: dict[str, list[Any]] = {}
    for level, level_name in enumerate(index.names):
        default_name = "index" if index.nlevels == 1 else f"level_{level}"
        name = default_name if level_name is None else str(level_name)
        while name in column_names or name in columns:
            name = f"index_{name}"
        values = index.get_level_values(level)
        columns[name] = values.astype(object).where(values.notna(), None).tolist()
    return columns
