"""Writes Parquet files with another library, for the public-files test.

Usage: other_writers.py pyarrow|duckdb|polars FOLDER
"""

import importlib
import sys
from pathlib import Path
from typing import Any

ROWS = 5000


def columns() -> dict[str, list[Any]]:
    ids = range(ROWS)
    return {
        "id": list(ids),
        "sparse": [i * 0.5 if i % 9 == 0 else None for i in ids],
        "word": [f"word {i % 17}" for i in ids],
        "text": [f"{i * 7919:030}" for i in ids],
        "items": [None if i % 11 == 0 else list(range(i % 5)) for i in ids],
        "point": [{"x": i % 13, "y": f"p{i % 5}"} for i in ids],
    }


def write_pyarrow(folder: Path) -> None:
    table = importlib.import_module("pyarrow").table(columns())
    parquet = importlib.import_module("pyarrow.parquet")
    parquet.write_table(table, folder / "default.parquet")
    for version, indexed in [("1.0", True), ("2.0", False)]:
        parquet.write_table(
            table,
            folder / f"pages-{version}.parquet",
            data_page_version=version,
            write_page_index=indexed,
            write_page_checksum=True,
            row_group_size=2000,
            data_page_size=1000,
            write_batch_size=100,
            dictionary_pagesize_limit=4000,
        )


def write_duckdb(folder: Path) -> None:
    query = f"""
        SELECT i AS id, if(i % 9 = 0, i * 0.5, NULL) AS sparse, 'word ' || i % 17 AS word,
               md5(i::TEXT) AS text, if(i % 11 = 0, NULL, range(i % 5)) AS items,
               {{'x': i % 13, 'y': 'p' || i % 5}} AS point
        FROM range({ROWS}) AS rows(i)
    """
    duckdb = importlib.import_module("duckdb")
    for version in ["V1", "V2"]:
        options = f"PARQUET_VERSION {version}, ROW_GROUP_SIZE 2048"
        duckdb.sql(f"COPY ({query}) TO '{folder / version}.parquet' ({options})")


def write_polars(folder: Path) -> None:
    frame = importlib.import_module("polars").DataFrame(columns())
    frame.write_parquet(folder / "default.parquet")
    frame.write_parquet(
        folder / "pages.parquet", row_group_size=2000, data_page_size=1000
    )


if __name__ == "__main__":
    writers = {"pyarrow": write_pyarrow, "duckdb": write_duckdb, "polars": write_polars}
    writers[sys.argv[1]](Path(sys.argv[2]))
