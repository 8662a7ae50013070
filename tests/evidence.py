"""Runs `parse` or `compare` on some files, and checks the answer."""

import json
from contextlib import chdir

import pytest

from fms_perf.cli.app import execute


def check(capsys, expected):
    """`expected` is as in tests/data/field. The files are in the current folder."""
    code = execute([*expected["args"], "-o", "json"])
    printed = capsys.readouterr()
    assert code == expected["exit"], printed.err or printed.out
    assert "output_must_not_contain" not in expected or expected["output_must_not_contain"] not in printed.out
    if code == 2:
        assert expected["message"] in printed.err
    else:
        (_parsed if expected["args"][0] == "parse" else _compared)(json.loads(printed.out), expected)


def check_files(folder, capsys, files, expected):
    for name, text in files.items():
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    with chdir(folder):
        check(capsys, expected)


def _parsed(document, expected):
    (run,) = document
    assert run["outcome"] == expected["outcome"], run["evidence"]
    assert run["steps"] == expected.get("steps", run["steps"])
    assert expected.get("packages", {}).items() <= run["packages"].items()
    assert expected.get("advice", "") in (run["advice"] or "")
    if "step_time_s" in expected:
        assert run["figures"]["step_time"] == pytest.approx(expected["step_time_s"], rel=0.005)


def _compared(document, expected):
    compared = document["comparisons"][0] if document["comparisons"] else document
    metrics = compared.get("metrics", {})
    changes = {name: metric["change"] for name, metric in metrics.items()}
    for row in document.get("rows", ()):
        changes |= {name: metric["change"] for name, metric in row["metrics"].items() if name not in changes}
        largest = max((metric["change"] or 0 for metric in row["metrics"].values()), key=abs, default=None)
        changes |= dict.fromkeys(row["key"].values(), largest)

    assert document["verdict"] == expected.get("verdict", document["verdict"])
    for name, change in expected.get("change", {}).items():
        assert changes.get(name) == pytest.approx(change, abs=0.006), changes
    assert not changes.keys() & expected.get("not_judged", ())
    assert expected.get("packages", {}).items() <= compared["packages"].items()
    if "step_time_s" in expected:
        times = [metrics["step_time"]["baseline"], metrics["step_time"]["candidate"]]
        assert times == pytest.approx(expected["step_time_s"], rel=0.005)
    if "runs" in expected:
        assert [len(metrics["run_time"][f"{side}_runs"]) for side in ("baseline", "candidate")] == expected["runs"]
