"""Threads, signals and forks."""

import threading
from concurrent.futures import ThreadPoolExecutor

import datafusion_readahead as dr
from conftest import Python, value

ENDLESS = "range(1000000000000000)"


def test_threads_share_a_session(session: dr.Session, lake: str) -> None:
    def total(least: int) -> int:
        return int(value(session.sql(f"SELECT count(*) FROM '{lake}' WHERE amount >= $least", least=least)))

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(total, range(16))) == [4 * (100 - least) for least in range(16)]


def test_a_summary_says_if_it_counts_another_statement(session: dr.Session) -> None:
    running = session.sql(f"FROM {ENDLESS}").__arrow_c_stream__()
    summary = session.sql("SELECT 1").collect().summary
    assert summary and summary.is_shared and running


def test_ctrl_c_cancels(python: Python) -> None:
    """The timer's thread can send its signal only if the GIL is free."""
    program = f"""
import os, pyarrow, signal, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)
endless = dr.sql("SELECT sum(value) FROM {ENDLESS}")
silent = dr.sql("FROM {ENDLESS} WHERE value % 1000000000000 < 20000")
for read in [endless.collect, lambda: pyarrow.table(endless), lambda: pyarrow.table(silent)]:
    threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        try:
            read()
        finally:
            time.sleep(0.01)
    except KeyboardInterrupt:
        print("interrupted")
time.sleep(1)
before = time.process_time()
time.sleep(0.5)
print(time.process_time() - before < 0.1, dr.sql("SELECT 1 AS a").to_arrow()["a"][0])
"""
    assert python(program).split() == ["interrupted"] * 3 + ["True", "1"]


def test_a_slow_statement_shows_progress_and_removes_it(python: Python) -> None:
    program = f"""
import io, signal, sys
class Terminal(io.StringIO):
    def flush(self):
        if "files listed" in self.getvalue().split("\\r")[-1]:
            raise KeyboardInterrupt
sys.stderr = terminal = Terminal()
try:
    dr.Session(progress=True).sql("SELECT sum(value) FROM {ENDLESS}").collect()
except KeyboardInterrupt:
    _, shown, erased, rest = terminal.getvalue().split("\\r")
    print(erased == " " * len(shown), rest == "")
"""
    assert python(program).split() == ["True", "True"]


def test_a_forked_child_gets_an_error_or_a_new_session(python: Python, lake: str) -> None:
    program = f"""
import os, sys
count = lambda sql: sql("SELECT count(*) AS n FROM '{lake}'").to_arrow()["n"][0]
session = dr.Session()
result = session.sql("SELECT 1")
count(session.sql), count(dr.sql)
if os.fork() == 0:
    for inherited in [lambda: count(session.sql), result.collect]:
        try:
            inherited()
        except dr.Error as error:
            print("after fork" in str(error))
    del session, result
    print(count(dr.Session().sql), count(dr.sql))
    sys.exit()
print(os.wait()[1], count(session.sql))
"""
    assert python(program).split() == ["True", "True", "400", "400", "0", "400"]


def test_a_result_outlives_its_session_and_thread() -> None:
    results = []
    thread = threading.Thread(target=lambda: results.append(dr.Session().sql("SELECT 7")))
    thread.start()
    thread.join()
    assert value(results[0]) == 7
