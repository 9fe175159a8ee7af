"""Tables on the MinIO that `ci/wheel` starts."""

import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import datafusion_readahead as dr
import pyarrow as pa
import pyarrow.dataset
import pyarrow.fs
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

ENDPOINT, BUCKET, REGION, KEY, SECRET = (
    os.environ[f"READAHEAD_TEST_S3_{name}"]
    for name in ["ENDPOINT", "BUCKET", "REGION", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"]
)
# A request for any other host goes no further than our own server.
os.environ.update(HTTPS_PROXY=ENDPOINT, NO_PROXY="127.0.0.1")

Python = Callable[[str], str]


def events(first: int, end: int) -> Any:
    return pa.table({"kind": [n % 3 for n in range(first, end)], "amount": list(range(first, end))})


@pytest.fixture
def session() -> dr.Session:
    return dr.Session()


@pytest.fixture
def no_variables(monkeypatch: pytest.MonkeyPatch) -> None:
    """Leaves an endpoint that is ours, with keys that it refuses."""
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "stranger")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hidden-secret")


@pytest.fixture
def python() -> Python:
    """Runs a program in a process of its own, and returns its output."""

    def run(program: str) -> str:
        command = [sys.executable, "-c", "import datafusion_readahead as dr\n" + program]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def lake() -> str:
    """Two months of two days. In each file `amount` sums to 4,950."""
    store = pyarrow.fs.S3FileSystem(endpoint_override=ENDPOINT, region=REGION, access_key=KEY, secret_key=SECRET)
    for month in ["03", "04"]:
        for day in ["08", "09"]:
            folder = f"{BUCKET}/events/month={month}/day={day}"
            pyarrow.dataset.write_dataset(events(0, 100), folder, filesystem=store, format="parquet", create_dir=False)
    return f"s3://{BUCKET}/events/"


@pytest.fixture(scope="session")
def delta() -> Any:
    """Version 0 has the amounts 0 to 9, and version 1 has only 10 to 19."""
    url = f"s3://{BUCKET}/orders/"
    options = {
        "AWS_ENDPOINT_URL": ENDPOINT,
        "AWS_REGION": REGION,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ALLOW_HTTP": "true",
        "AWS_S3_ALLOW_UNSAFE_RENAME": "true",
    }
    write_deltalake(url, events(0, 10), storage_options=options)
    write_deltalake(url, events(10, 20), storage_options=options, mode="overwrite")
    return lambda version=None: DeltaTable(url, version=version, storage_options=options)


@pytest.fixture(scope="session")
def catalog() -> Any:
    """`shop.visits` has the amounts 5 to 9."""
    properties = {"s3.endpoint": ENDPOINT, "s3.region": REGION, "s3.access-key-id": KEY, "s3.secret-access-key": SECRET}
    catalog = SqlCatalog("tests", uri="sqlite:///:memory:", warehouse=f"s3://{BUCKET}/warehouse", **properties)
    catalog.create_namespace("shop")
    table = catalog.create_table("shop.visits", events(0, 1).schema)
    table.append(events(0, 10))
    table.delete("amount < 5")
    return catalog


def value(result: dr.Result) -> Any:
    [row] = result.to_arrow().to_pylist()
    [only] = row.values()
    return only
