"""Runs the Python of the README and the manual, each page as one program."""

import re
from pathlib import Path
from typing import Any

import pyiceberg.catalog
import pytest
from conftest import BUCKET, ENDPOINT, KEY, SECRET

STAND_INS = {"s3://bucket": f"s3://{BUCKET}", "http://localhost:9000": ENDPOINT, "my-user": KEY, "my-password": SECRET}


def test_every_block_runs(
    lake: str, delta: Any, catalog: Any, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.setattr(pyiceberg.catalog, "load_catalog", lambda name: catalog)
    for page in [Path("README.md"), *Path("docs").glob("*.md")]:
        program = "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))
        for shown, ours in STAND_INS.items():
            program = program.replace(shown, ours)
        exec(compile(program, page, "exec"), {})  # noqa: S102
    output = capsys.readouterr().out
    assert "| 0    | 3366   |" in output and "| 145    | 35     |" in output
