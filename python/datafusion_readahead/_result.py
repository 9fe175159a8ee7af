"""A statement's rows, and what they cost."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from . import _display, _native

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

_SHOWN_ROWS = 20


@dataclass(frozen=True)
class Summary:
    """What a statement cost, from its text to its last row. `str` gives it as the shell does."""

    files_listed: int
    """The data files that listings and logs named."""
    files_pruned: int
    """Those that were ruled out while planning."""
    files_read: int
    """Those that a scan came to, and whose statistics did not rule out every row."""
    lists: int
    """Requests for a page of a listing. All requests are counted with their retries."""
    gets: int
    heads: int
    writes: int
    bytes: int
    """The bytes received."""
    cached_bytes: int
    """The bytes of data that the cache served."""
    bound: str | None
    """What the Parquet scans spent most of their time on, such as `cpu`, `link` or `latency`."""
    is_shared: bool
    """Whether the requests and bytes include those of another statement that ran meanwhile."""
    text: str = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self.text


class Result:
    """What `sql` returns. Any library that takes an Arrow stream can read it.

    A query runs each time that its result is read, on the files that it first saw.
    `collect` keeps the rows instead. Any other statement has already run, once.
    """

    def __init__(self, native: _native.Result) -> None:
        self._native = native

    @property
    def columns(self) -> list[str]:
        """The names of the columns. `CREATE` and `SET` have none."""
        return self._native.columns()

    @property
    def summary(self) -> Summary | None:
        """The cost of the last run that reached its end, or `None` before that."""
        fields = self._native.summary()
        return None if fields is None else Summary(**fields)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Run the query, at most a few batches ahead of the reader. The schema is always its own."""
        return self._native.stream()

    def collect(self) -> Result:
        """Run the query, and return a result that holds all its rows in memory."""
        return Result(self._native.collect())

    def to_arrow(self) -> pyarrow.Table:
        """All rows, as a `pyarrow.Table`."""
        import pyarrow

        return pyarrow.table(self.collect())

    def to_polars(self) -> polars.DataFrame:
        """All rows, as a `polars.DataFrame`."""
        import polars

        return polars.DataFrame(self.collect())

    def to_pandas(self) -> pandas.DataFrame:
        """All rows, as a `pandas.DataFrame`. This needs pyarrow too."""
        return self.to_arrow().to_pandas()

    def show(self, rows: int = _SHOWN_ROWS) -> None:
        """Print the first `rows` rows."""
        if rows < 0:
            raise ValueError(f"Can't show {rows} rows")
        print(_display.as_text(self._native.preview(rows)))

    @cached_property
    def _preview(self) -> _native.Preview:
        """Kept, because a notebook asks for both the text and the HTML."""
        return self._native.preview(_SHOWN_ROWS)

    def __repr__(self) -> str:
        return _display.as_text(self._preview)

    def _repr_html_(self) -> str:
        return _display.as_html(self._preview)
