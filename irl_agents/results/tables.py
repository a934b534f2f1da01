"""Results as DataFrames, in the model's own labels. Importing this module does not load pandas."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def create_labeled_table(
    index_name: str,
    labels: Sequence[str] | range,
    columns: Mapping[str, Any],
    notes: Sequence[str] = (),
    **attrs: Any,
) -> "pd.DataFrame":
    """Return a DataFrame indexed by ``labels``, which prints ``notes`` below its rows."""
    import pandas as pd

    return attach_notes(
        pd.DataFrame(dict(columns), index=pd.Index(list(labels), name=index_name)), notes, **attrs
    )


def attach_notes(table: "pd.DataFrame", notes: Sequence[str], **attrs: Any) -> "pd.DataFrame":
    """Return ``table`` with ``notes`` and ``attrs`` in its ``attrs``. Its repr shows the notes."""
    table = _create_table_class()(table) if notes else table
    table.attrs |= attrs | {"notes": list(notes)}
    return table


@cache
def _create_table_class() -> type:
    """Define the DataFrame subclass on first use, so that pandas is imported lazily."""
    import html

    import pandas as pd

    class TableWithNotes(pd.DataFrame):  # type: ignore[misc]  # pandas has no type stubs here
        @property
        def _constructor(self) -> type:
            return TableWithNotes

        def __repr__(self) -> str:
            return "\n".join([super().__repr__(), *self.attrs.get("notes", [])])

        def _repr_html_(self) -> str:
            notes = (f"<p>{html.escape(note)}</p>" for note in self.attrs.get("notes", []))
            return "".join([self.to_html(max_rows=60), *notes])

        def __reduce__(self) -> tuple[Any, ...]:
            return pd.DataFrame, (pd.DataFrame(self),)

    return TableWithNotes
