"""Settings, stores, tables and a cache."""

import re
from collections.abc import Mapping
from typing import Any

from . import _catalogs, _display, _native
from ._params import Parameter, encode
from ._result import Result


def _pairs(options: Mapping[str, object]) -> list[tuple[str, str]]:
    """As text, without those that are `None`."""
    given = ((name, value) for name, value in options.items() if value is not None)
    return [(name, str(value).lower() if isinstance(value, bool) else str(value)) for name, value in given]


def _importable(table: Any) -> object:
    """Polars gives a `Null` column a buffer that Arrow forbids. pyarrow drops it."""
    is_polars = type(table).__module__.startswith("polars.") and hasattr(table, "dtypes")
    return table.to_arrow() if is_polars and re.search(r"\bNull\b", str(table.dtypes)) else table


class Session:
    """Runs SQL with the shell's defaults. Threads may share one, but a forked process needs its own.

    `settings` are what `SET` takes, such as `{"readahead.max_memory": "1GB"}`.
    `progress` says whether slow statements show a line on stderr. By default they do so
    in a terminal and in a notebook.
    """

    def __init__(self, settings: Mapping[str, object] | None = None, *, progress: bool | None = None) -> None:
        is_shown = _display.is_watched() if progress is None else progress
        self._native = _native.Session(_display.ProgressLine() if is_shown else None)
        for name, value in _pairs(settings or {}):
            self._native.set(name, value)

    def sql(self, statement: str, /, **parameters: Parameter) -> Result:
        """Open the tables of one statement and plan it. Each `$name` in it is bound to that argument.

        A query runs when its result is read. Any other statement runs now.
        """
        values = {name: encode(name, value) for name, value in parameters.items()}
        return Result(self._native.sql(statement, values))

    def register(self, name: str, table: object) -> None:
        """Make `table` the table `name`, in place of any other. The name is read as in SQL.

        A `deltalake.DeltaTable` or a `pyiceberg` table is read from its store, at its present
        version and with its credentials. Anything with `__arrow_c_stream__` or `__arrow_c_array__`
        is read now and kept in memory, without a copy.
        """
        if external := _catalogs.describe(table):
            self._native.create_table(name, external.format, external.location, _pairs(external.options))
        elif hasattr(table, "__arrow_c_stream__") or hasattr(table, "__arrow_c_array__"):
            self._native.register_arrow(name, _importable(table))
        else:
            kind = type(table).__name__
            raise TypeError(f"Expected Arrow data, or a table of deltalake or pyiceberg, but got {kind}")

    def register_store(self, url: str, /, **options: object) -> None:
        """Give the bucket at `url` its own options, such as `endpoint` or `access_key_id`.

        They apply to later statements, in place of the environment's variables.
        A table that exists keeps the store that it was created on.
        """
        self._native.configure_store(url, _pairs(options))
