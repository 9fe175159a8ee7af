"""Runs queries in a peer engine: `worker.py ENGINE`. src/protocol.rs defines its input and output.

The S3 endpoint and keys come from the AWS_* variables, and its certificate from SSL_CERT_FILE.
Starting the engine is not timed.
"""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

ENDPOINT = os.environ["AWS_ENDPOINT_URL"]
KEY = os.environ["AWS_ACCESS_KEY_ID"]
SECRET = os.environ["AWS_SECRET_ACCESS_KEY"]
REGION = os.environ["AWS_REGION"]
CERTIFICATE = os.environ.get("SSL_CERT_FILE")

# DuckDB and ClickHouse wait for requests on their threads, so they get more than there are cores.
THREADS = max(32, 4 * (os.cpu_count() or 1))


@dataclass
class Table:
    name: str
    location: str
    partition_columns: list[str]
    format: str

    def files(self) -> str:
        if not self.location.endswith("/"):
            return self.location
        return self.location + ("**/" if self.partition_columns else "") + "*.parquet"


class Engine(Protocol):
    version: str

    def open(self, table: Table) -> None: ...

    def source(self, table: Table) -> str:
        """What follows FROM in a query on a table that was not opened."""

    def count_rows(self, sql: str) -> int: ...


class Polars:
    def __init__(self) -> None:
        self.polars = importlib.import_module("polars")
        self.version: str = self.polars.__version__
        self.context = self.polars.SQLContext()
        # It plans Delta and Iceberg with these, and starting is not timed.
        for planner in ("deltalake", "pyiceberg.io.pyarrow"):
            importlib.import_module(planner)

    def open(self, table: Table) -> None:
        if table.format == "delta":
            frame = self.polars.scan_delta(table.location)
        elif table.format == "iceberg":
            options = {
                "s3.endpoint": ENDPOINT,
                "s3.region": REGION,
                "s3.access-key-id": KEY,
                "s3.secret-access-key": SECRET,
            }
            frame = self.polars.scan_iceberg(table.location, storage_options=options)
        elif table.partition_columns:
            frame = self.polars.scan_parquet(
                table.location,
                hive_partitioning=True,
                hive_schema=dict.fromkeys(table.partition_columns, self.polars.String),
            )
        else:
            frame = self.polars.scan_parquet(table.files())
        self.context.register(table.name, frame)

    def source(self, table: Table) -> str:
        self.open(table)  # A lazy frame: this reads no data.
        return table.name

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
        if CERTIFICATE:
            self.db.execute(f"SET ca_cert_file = '{CERTIFICATE}'")
        scheme, host = ENDPOINT.split("://")
        self.db.execute(
            f"CREATE SECRET (TYPE s3, KEY_ID '{KEY}', SECRET '{SECRET}', REGION '{REGION}',"
            f" ENDPOINT '{host}', URL_STYLE 'path', USE_SSL {scheme == 'https'})"
        )

    def open(self, table: Table) -> None:
        self.db.execute(f"CREATE VIEW {table.name} AS FROM {self.source(table)}")

    def source(self, table: Table) -> str:
        if table.format != "parquet":
            return f"{table.format}_scan('{table.location}')"
        hive = ", hive_partitioning = true, hive_types_autocast = false"
        return (
            f"read_parquet('{table.files()}'{hive if table.partition_columns else ''})"
        )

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

    def open(self, table: Table) -> None:
        if table.partition_columns:
            # The S3 table engine would not make columns of the folders' names.
            self.lines(
                f"CREATE VIEW {table.name} AS SELECT * FROM {self.source(table)}"
            )
        else:
            self.lines(
                f"CREATE TABLE {table.name} ENGINE = S3({self.arguments(table)})"
            )

    def source(self, table: Table) -> str:
        if table.format != "parquet":
            function = "deltaLake" if table.format == "delta" else "icebergS3"
            folder = table.location.replace("s3:/", ENDPOINT, 1).split("metadata/")[0]
            return f"{function}('{folder}', '{KEY}', '{SECRET}')"
        return f"s3({self.arguments(table)})"

    def arguments(self, table: Table) -> str:
        address = table.files().replace("s3:/", ENDPOINT, 1)
        return f"'{address}', '{KEY}', '{SECRET}', Parquet"

    def count_rows(self, sql: str) -> int:
        return len(self.lines(sql))


ENGINES: dict[str, Callable[[], Engine]] = {
    "polars": Polars,
    "duckdb": DuckDb,
    "clickhouse": ClickHouse,
}


def open_tables(engine: Engine, tables: list[Table]) -> int:
    for table in tables:
        engine.open(table)
    return 0


def run_query(engine: Engine, sql: str, unopened: list[Table]) -> int:
    for table in unopened:
        sql = sql.replace(f"FROM {table.name}", f"FROM {engine.source(table)}")
    return engine.count_rows(sql)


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
    setup = json.loads(sys.stdin.readline())
    tables = [Table(**table) for table in setup["tables"]]
    opened, unopened = ([], tables) if setup["by_url"] else (tables, [])
    reply(label, partial(open_tables, engine, opened))
    for line in sys.stdin:
        reply(label, partial(run_query, engine, json.loads(line)["sql"], unopened))


if __name__ == "__main__":
    main(sys.argv[1])
