"""A table of a real Iceberg REST catalog, which `ci/store seaweedfs` starts."""

import os

import datafusion_readahead as dr
import pytest
from conftest import ENDPOINT, KEY, REGION, SECRET, events, value
from pyiceberg.catalog.rest import RestCatalog

WAREHOUSE = "s3://warehouse/"


def test_each_statement_sees_the_catalogs_latest_commit(session: dr.Session) -> None:
    uri = os.environ["READAHEAD_TEST_CATALOG_URI"]
    properties = {"s3.endpoint": ENDPOINT, "s3.region": REGION, "s3.access-key-id": KEY, "s3.secret-access-key": SECRET}
    catalog = RestCatalog("tests", uri=uri, warehouse=WAREHOUSE, **properties)
    catalog.create_namespace("shop")
    table = catalog.create_table("shop.visits", events(0, 1).schema)
    table.append(events(0, 10))

    create = f"CREATE EXTERNAL TABLE t STORED AS ICEBERG LOCATION '{uri}' OPTIONS ('warehouse' '{WAREHOUSE}', 'table'"
    with pytest.raises(dr.SqlError, match="404"):
        session.sql(f"{create} 'shop.carts')")
    session.sql(f"{create} 'shop.visits')")
    assert value(session.sql("SELECT sum(amount) FROM t")) == 45
    table.delete("amount < 5")
    assert value(session.sql("SELECT sum(amount) FROM t")) == 35
