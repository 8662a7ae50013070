"""Logs and tables shaped like the evidence in bug reports."""

import json
from pathlib import Path

import pytest

from tests import other_words
from tests.evidence import check, check_files

FIELD = Path(__file__).parents[1] / "data" / "field"
NAMES = sorted(path.parent.name for path in FIELD.glob("*/expect.json"))


@pytest.mark.parametrize("case", NAMES)
def test_evidence_from_the_field(case, capsys, monkeypatch):
    monkeypatch.chdir(FIELD / case)

    check(capsys, json.loads(Path("expect.json").read_text()))


@pytest.mark.parametrize("case", NAMES)
def test_the_same_kind_in_other_words(case, tmp_path, capsys):
    check_files(tmp_path, capsys, *other_words.CASES[case])
