"""Getting rows out, and showing them."""

from pathlib import Path

import datafusion_readahead as dr
import polars
import pyarrow as pa
import pytest
from conftest import Python, value


def test_each_library_reads_the_same_result(lake: str) -> None:
    result = dr.sql(f"SELECT day, sum(amount) AS amount FROM '{lake}' WHERE month = $m GROUP BY 1 ORDER BY 1", m="03")
    want = {"day": ["08", "09"], "amount": [4950, 4950]}
    assert pa.table(result).to_pydict() == result.to_arrow().to_pydict() == want
    assert polars.DataFrame(result).to_dict(as_series=False) == result.to_polars().to_dict(as_series=False) == want
    assert result.to_pandas().to_dict("list") == want


def test_a_stream_has_the_types_of_its_batches() -> None:
    table = pa.table(dr.sql("SELECT 1::INT AS a UNION ALL SELECT 2.5 ORDER BY 1"))
    table.validate(full=True)
    assert table["a"].to_pylist() == [1.0, 2.5]


def test_an_empty_result_has_its_columns() -> None:
    assert pa.table(dr.sql("SELECT 1 AS a WHERE false")).to_pydict() == {"a": []}


def test_a_query_may_begin_with_from(lake: str) -> None:
    result = dr.sql(f"FROM '{lake}' WHERE amount = 7")
    assert (result.columns, result.to_arrow().num_rows) == (["kind", "amount", "month", "day"], 4)


def test_a_stream_stays_close_to_its_reader(python: Python) -> None:
    program = """
import pyarrow, resource, time
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
reader = pyarrow.RecordBatchReader.from_stream(dr.sql("SELECT repeat('x', 1000) || value FROM range(600000)"))
before = peak()
time.sleep(1)
print(sum(batch.num_rows for batch in reader), peak() - before)
"""
    rows, megabytes = map(int, python(program).split())
    assert rows == 600_000 and megabytes < 300


def test_a_write_happens_once_whether_or_not_it_is_read(session: dr.Session, tmp_path: Path) -> None:
    session.sql("CREATE TABLE t (a INT)")
    insert = session.sql("INSERT INTO t VALUES (1)")
    session.sql(f"COPY t TO '{tmp_path}/t.csv'")
    assert (tmp_path / "t.csv").read_text() == "a\n1\n"
    assert "count" in repr(insert) and value(insert) == value(insert) == 1
    assert value(session.sql("SELECT count(*) FROM t")) == 1


def test_a_table_shows_only_its_first_rows() -> None:
    lines = repr(dr.sql("SELECT value AS n, '語' AS w FROM range(1000000000000)")).splitlines()
    assert lines[:4] == ["+----+----+", "| n  | w  |", "+----+----+", "| 0  | 語 |"]
    assert (len(lines), lines[-1]) == (25, "The first 20 rows")


def test_cells_and_names_are_escaped() -> None:
    result = dr.sql('SELECT $text AS "<i>"', text="<script>&\x1b[2J\n")
    assert "<script>&\\x1b[2J\\n" in repr(result)
    html = result._repr_html_()
    assert "<th>&lt;i&gt;</th>" in html and "<td>&lt;script&gt;&amp;\\x1b[2J\\n</td>" in html


def test_the_summary_counts_opening_and_reading(session: dr.Session, lake: str) -> None:
    result = session.sql(f"SELECT sum(amount) FROM '{lake}' WHERE month = '03' AND amount > 0")
    assert value(result) == 9900
    summary = result.summary
    assert summary and summary.files_listed - summary.files_pruned == summary.files_read == 2
    assert summary.lists >= 1 and summary.gets >= 2 and summary.bytes > 0 and not summary.is_shared
    assert f"{summary.gets} GET" in str(summary)


def test_an_error_has_the_class_of_its_cause(session: dr.Session) -> None:
    with pytest.raises(dr.SqlError, match="nope"):
        session.sql("SELECT nope")
    with pytest.raises(dr.SqlError, match="one statement"):
        session.sql("SELECT 1; SELECT 2")
    with pytest.raises(dr.StoreError, match="NoSuchBucket"):
        session.sql("FROM 's3://absent/t/'")
    with pytest.raises(dr.Error, match="Divide by zero"):
        pa.table(session.sql("SELECT 1 / value FROM range(3)"))


def test_an_error_after_the_first_batch_is_no_end_of_the_rows() -> None:
    late = dr.Session({"datafusion.execution.target_partitions": 1}).sql("SELECT 1 / (value - 50000) FROM range(60000)")
    with pytest.raises(pa.ArrowException, match="Divide by zero"):
        pa.table(late)
    with pytest.raises(dr.Error, match="Divide by zero"):
        late.to_polars()
