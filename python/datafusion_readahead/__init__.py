"""SQL on Parquet, Delta and Iceberg in object stores, by DataFusion with read-ahead.

    import datafusion_readahead as dr
    result = dr.sql("SELECT count(*) FROM 's3://bucket/events/' WHERE month = $m", m="03")
    polars.DataFrame(result)
"""

from ._default import sql
from ._errors import Error, SqlError, StoreError
from ._native import __version__
from ._result import Result, Summary
from ._session import Session

__all__ = ["Error", "Result", "Session", "SqlError", "StoreError", "Summary", "__version__", "sql"]
