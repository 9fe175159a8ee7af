"""Settings, stores, and the tables of other libraries."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import datafusion_readahead as dr
import polars
import pyarrow as pa
import pytest
from conftest import BUCKET, KEY, SECRET, events, value

SUM = "SELECT sum(amount) FROM t"


class OnlyAnArray:
    def __arrow_c_array__(self, requested_schema: object = None) -> Any:
        return events(0, 5).to_batches()[0].__arrow_c_array__()


def test_any_arrow_object_is_a_table(session: dr.Session) -> None:
    table = events(0, 5)
    own = session.sql("SELECT value AS amount FROM range(5)")
    for data in [table, table.to_reader(), table.to_pandas(), polars.DataFrame(table), OnlyAnArray(), own]:
        session.register("t", data)
        assert value(session.sql(SUM)) == value(session.sql(SUM)) == 10
    for other in [[1], pa.array([1]), polars.Series([1]), pa.chunked_array([[{"amount": 1}, None]])]:
        with pytest.raises(TypeError):
            session.register("t", other)


def test_a_polars_frame_may_have_columns_of_only_nulls(session: dr.Session) -> None:
    columns: Any = {"amount": [1, 2], "note": [None, None], "tags": [[], []]}
    session.register("t", polars.DataFrame(columns))
    assert session.sql("FROM t").to_arrow().to_pydict() == columns


def test_data_goes_in_and_out_without_a_copy(session: dr.Session) -> None:
    table = events(0, 1000)
    session.register("t", table)
    [given], [back] = table["amount"].chunks, pa.table(session.sql("FROM t"))["amount"].chunks
    assert back.buffers()[1].address == given.buffers()[1].address


def test_a_delta_table_brings_its_version_and_keys(session: dr.Session, delta: Any, no_variables: None) -> None:
    for version, total in [(0, 45), (None, 145)]:
        session.register("t", delta(version))
        assert value(session.sql(SUM)) == total


def test_an_iceberg_table_brings_its_keys(session: dr.Session, catalog: Any, no_variables: None) -> None:
    session.register("t", catalog.load_table("shop.visits"))
    assert value(session.sql(SUM)) == 35


def test_a_store_has_its_own_keys(session: dr.Session, lake: str, no_variables: None) -> None:
    count = f"SELECT count(*) FROM '{lake}'"
    with pytest.raises(dr.StoreError, match=r"\*nger from AWS_ACCESS_KEY_ID") as refusal:
        session.sql(count)
    assert "hidden-secret" not in str(refusal.value)
    session.register_store(f"s3://{BUCKET}", access_key_id=KEY, secret_access_key=SECRET)
    assert value(session.sql(count)) == 400
    with pytest.raises(dr.SqlError, match="acces_key"):
        session.register_store(f"s3://{BUCKET}", acces_key=KEY)


def test_settings_belong_to_one_session(session: dr.Session) -> None:
    other = dr.Session({"readahead.policy": "off", "datafusion.runtime.memory_limit": "64MiB"})
    show = "SELECT value FROM information_schema.df_settings WHERE name = $name"
    assert [value(each.sql(show, name="readahead.policy")) for each in [session, other]] == ["adaptive", "off"]
    assert value(other.sql(show, name="datafusion.runtime.memory_limit")) == "64M"
    with pytest.raises(dr.SqlError, match="plenty"):
        dr.Session({"readahead.budget": "plenty"})


def test_the_wheels_shell_reads_each_kind_of_table(lake: str, delta: Any, catalog: Any) -> None:
    urls = [lake, delta().table_uri, catalog.load_table("shop.visits").metadata_location]
    statements = [f"SELECT sum(amount) AS s FROM '{url}'" for url in urls]
    shell = [str(Path(sys.executable).with_name("datafusion-readahead")), "--format", "csv", "-c"]
    done = subprocess.run([*shell, *statements, "SELECT nope"], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.split()) == (1, ["s", "19800", "s", "145", "s", "35"]), done.stderr
    assert dr.__version__ in done.stderr
