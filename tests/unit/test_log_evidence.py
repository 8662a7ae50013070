"""Logs and tables shaped like the evidence in bug reports."""

import json
from pathlib import Path

import pytest

from tests.evidence import check

FIELD = Path(__file__).parents[1] / "data" / "field"


@pytest.mark.parametrize("case", sorted(path.parent.name for path in FIELD.glob("*/expect.json")))
def test_evidence_from_the_field(case, capsys, monkeypatch):
    monkeypatch.chdir(FIELD / case)

    check(capsys, json.loads(Path("expect.json").read_text()))
