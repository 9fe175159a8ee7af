"""Runs queries in a peer engine: `worker.py ENGINE`. src/protocol.rs defines its input and output.

The S3 endpoint and keys come from the AWS_* variables. Starting the engine is not timed.
"""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol

ENDPOINT = os.environ["AWS_ENDPOINT_URL"]
KEY = os.environ["AWS_ACCESS_KEY_ID"]
SECRET = os.environ["AWS_SECRET_ACCESS_KEY"]
REGION = os.environ["AWS_REGION"]

# DuckDB and ClickHouse wait for requests on their threads, so they get more than there are cores.
THREADS = max(32, 4 * (os.cpu_count() or 1))


class Engine(Protocol):
    version: str

    def open(self, table: str, url: str) -> None: ...

    def count_rows(self, sql: str) -> int: ...


class Polars:
    def __init__(self) -> None:
        self.polars = importlib.import_module("polars")
        self.version: str = self.polars.__version__
        self.context = self.polars.SQLContext()

    def open(self, table: str, url: str) -> None:
        self.context.register(table, self.polars.scan_parquet(url))

    def count_rows(self, sql: str) -> int:
        return len(self.context.execute(sql).collect(engine="streaming"))


class DuckDb:
    def __init__(self) -> None:
        duckdb = importlib.import_module("duckdb")
        self.version: str = duckdb.__version__
        # conda-forge's build of httpfs is unsigned, and lies in the environment.
        packaged = list(
            Path(sys.prefix).glob("duckdb/extensions/*/*/httpfs.duckdb_extension")
        )
        self.db = duckdb.connect(
            config={
                "threads": THREADS,
                "allow_unsigned_extensions": bool(packaged),
                "autoinstall_known_extensions": False,
            }
        )
        self.db.load_extension(str(packaged[0]) if packaged else "httpfs")
        self.db.execute("SET enable_progress_bar = false")
        self.db.execute("SET parquet_metadata_cache = true")
        self.db.execute("SET enable_http_metadata_cache = true")
        self.db.execute(
            f"CREATE SECRET (TYPE s3, KEY_ID '{KEY}', SECRET '{SECRET}', REGION '{REGION}',"
            f" ENDPOINT '{ENDPOINT.removeprefix('http://')}', URL_STYLE 'path', USE_SSL false)"
        )

    def open(self, table: str, url: str) -> None:
        self.db.execute(f"CREATE VIEW {table} AS SELECT * FROM read_parquet('{url}')")

    def count_rows(self, sql: str) -> int:
        return len(self.db.execute(sql).fetchall())


class ClickHouse:
    def __init__(self) -> None:
        self.session = importlib.import_module("chdb.session").Session()
        self.version = self.lines("SELECT version()")[0].decode()
        for setting in ("max_threads", "max_parsing_threads", "max_download_threads"):
            self.lines(f"SET {setting} = {THREADS}")
        # Outer joins as in standard SQL.
        self.lines("SET join_use_nulls = 1")

    def lines(self, sql: str) -> list[bytes]:
        return bytes(self.session.query(sql, "TabSeparated").bytes()).splitlines()

    def open(self, table: str, url: str) -> None:
        address = url.replace("s3:/", ENDPOINT, 1)
        self.lines(
            f"CREATE TABLE {table} ENGINE = S3('{address}', '{KEY}', '{SECRET}', Parquet)"
        )

    def count_rows(self, sql: str) -> int:
        return len(self.lines(sql))


ENGINES: dict[str, Callable[[], Engine]] = {
    "polars": Polars,
    "duckdb": DuckDb,
    "clickhouse": ClickHouse,
}


def open_tables(engine: Engine, setup: dict[str, Any]) -> int:
    for table in setup["tables"]:
        url = table["location"]
        engine.open(table["name"], f"{url}*.parquet" if url.endswith("/") else url)
    return 0


def reply(label: str, work: Callable[[], int]) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    try:
        rows = work()
    except Exception as error:  # noqa: BLE001 - each engine has errors of its own.
        print(json.dumps({"Err": str(error)}), flush=True)
        return
    elapsed = (time.perf_counter() - wall) * 1000
    figures = {"cpu_ms": (time.process_time() - cpu) * 1000, "policy": label}
    measured = {"elapsed": elapsed, "row_count": rows, "figures": figures}
    print(json.dumps({"Ok": measured}), flush=True)


def main(name: str) -> None:
    engine = ENGINES[name]()
    label = f"{name} {engine.version}"
    reply(label, partial(open_tables, engine, json.loads(sys.stdin.readline())))
    for line in sys.stdin:
        reply(label, partial(engine.count_rows, json.loads(line)["sql"]))


if __name__ == "__main__":
    main(sys.argv[1])
