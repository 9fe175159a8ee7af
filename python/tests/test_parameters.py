"""Parameters are values, whatever they hold."""

from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any

import datafusion_readahead as dr
import numpy
import pandas
import pytest
from conftest import value


def test_a_value_comes_back_as_it_was() -> None:
    values: list[Any] = [
        *(None, True, -(2**63), 10**30, 0.1, float("inf"), Decimal("-0.050"), Decimal("1E+3")),
        *("", "'; DROP TABLE t; -- $x \0 é", b"\0\xff", [1, None], [1, 2.5], ["a"], []),
        *(date(1, 1, 1), time(23, 59, 59, 1), datetime(9999, 12, 31, 1, 2, 3, 4)),  # noqa: DTZ001
        datetime(2026, 3, 9, tzinfo=timezone(timedelta(hours=5, minutes=30))),
    ]
    for given in values:
        assert value(dr.sql("SELECT $x", x=given)) == given


def test_a_duration_and_a_list_work_in_expressions() -> None:
    start, step = datetime(2026, 3, 9), timedelta(days=-1, microseconds=5)  # noqa: DTZ001
    assert value(dr.sql("SELECT $start + $step", start=start, step=step)) == start + step
    assert value(dr.sql("SELECT count(*) FROM range(9) WHERE value = ANY($some)", some=[1, 3, 20])) == 2


def test_a_parameter_may_have_the_name_of_an_argument() -> None:
    assert value(dr.sql("SELECT $self + $statement", self=1, statement=2)) == 3


def test_a_missing_or_strange_parameter_is_named() -> None:
    for others in [{}, {"other": 1}]:
        with pytest.raises(dr.Error, match=r"\$wanted"):
            dr.sql("SELECT $wanted", **others).collect()
    strange: Any = object()
    with pytest.raises(TypeError, match=r"\$x"):
        dr.sql("SELECT $x", x=strange)
    with pytest.raises(ValueError, match=r"\$x"):
        dr.sql("SELECT $x", x=10**40)


def test_a_statement_is_planned_with_the_types_of_its_values(session: dr.Session) -> None:
    assert value(session.sql("SELECT sum(column1) FROM (VALUES ($x), (1))", x=2.5)) == 3.5
    assert value(session.sql("SELECT sum($x) FROM (SELECT unnest($some))", x=2.5, some=[1, 2])) == 5
    session.sql("CREATE TABLE t (n BIGINT)")
    session.sql("INSERT INTO t VALUES ($n), ($none)", n=100, none=None)
    session.sql("INSERT INTO t SELECT value * $x FROM range(3)", x=2.5)
    assert value(session.sql("SELECT sum(n) FROM t")) == 107
    assert session.sql("SELECT $x, max(n * $x) FROM t", x=2).columns == ["$x", "max(n * $x)"]


def test_the_values_of_numpy_and_pandas_keep_their_meaning() -> None:
    pairs: list[tuple[Any, Any]] = [
        (numpy.bool_(True), True),
        (numpy.arange(2), [0, 1]),
        (numpy.datetime64("2026-03-09"), date(2026, 3, 9)),
        (numpy.timedelta64(5, "s"), (0, 0, 5 * 10**9)),
        (pandas.Timedelta(1500), (0, 0, 1500)),
    ]
    for given, want in pairs:
        assert value(dr.sql("SELECT $x", x=given)) == want
    count: Any = numpy.timedelta64(5, "ns")
    with pytest.raises(TypeError, match=r"\$x"):
        dr.sql("SELECT $x", x=count)
