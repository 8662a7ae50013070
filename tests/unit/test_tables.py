"""Tables: reading them as they are saved, their keys, and the status of each row."""

import csv
import io
import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fms_perf import tables
from fms_perf.errors import UsageError
from fms_perf.judge.recorded import rows
from fms_perf.report import export
from fms_perf.spec.benchmark import DecisionRule

CLEAN = """\
model,peft_method,gpus,learning_rate,gpu_memory,train_loss,train_tokens_per_second
small,,1,2e-5,13947.5,2.3228,17455.544
small,lora,2,2e-5,9175,2.25,987.125
large,lora,2,2e-5,80000,,
"""


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "t.csv"

    def table(text, like=None):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return tables.read(path, "t.csv", like)

    return table


def statuses(diff):
    return {tuple(row["key"].values()): row["status"] for row in diff.rows}


def european(text):
    return text.replace(",", ";").replace(".", ",")


def markdown(text, edge="|"):
    header, *lines = [f"{edge} {line.replace(',', ' | ')} {edge}" for line in text.splitlines()]
    return "\n".join([header, "|:--|--:|", *lines]) + "\n"


SAVED = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n").rstrip(),
    "unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t").replace("\t\t\n", "\n"),
    "semicolons": "sep=;\n" + european(CLEAN),
    "thousands": european(CLEAN).replace("17455", "17.455").replace("9175", "9.175").replace("80000", "80 000"),
    "quoted thousands": CLEAN.replace("17455.544", '"17,455.544"').replace("9175", '"9,175"'),
    "titles": "Memory and speed, March,,\nA100,,\n\n"
    + CLEAN.replace("\nlarge", "\n,,,,,,\n\nlarge")
    + "Total,,5,,1,,\n",
    "headings": CLEAN.replace("train_tokens_per_second", " Tokens/s ").replace("peft_method", "PEFT Method"),
    "respelled": CLEAN.replace(",2,2e-5", ",2.0,0.00002").replace(",,\n", ",NaN,OOM\n"),
    "index": "\n".join(f"{n - 1 if n else ''},{line}" for n, line in enumerate(CLEAN.splitlines())),
    "spaces": CLEAN.replace(",", " , "),
    "joined": CLEAN.replace("large", CLEAN.splitlines()[0] + "\nlarge"),
    "thread": "I ran it again, see memory:\n\n"
    + markdown(CLEAN.replace("987.125", "**987.125**"))
    + "\nAny idea, anyone?\n",
    "quoted reply": "".join(f"> {line}\n" for line in markdown(CLEAN.replace("small", "`small`")).splitlines()),
    "typed": CLEAN.replace("small,lora", "Small.,\uff4cora"),
    "units": CLEAN.replace("second\n", "second\n,,-,-,MiB,,tokens/s\n"),
    "line breaks": markdown(CLEAN.replace("train_tokens_per_second", "Train<br>tokens<br>per<br>second")),
    "fenced": f"```csv\n{CLEAN}```\n",
    "no header": CLEAN.partition("\n")[2],
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(table, form):
    clean = table(CLEAN)
    diff = rows.compare(clean, table(SAVED[form], like=clean))

    assert statuses(diff) == {
        ("", "small", 1): "unchanged",
        ("lora", "small", 2): "unchanged",
        ("lora", "large", 2): "still-failing",
    }
    assert all(metric["baseline"] == metric["candidate"] for row in diff.rows for metric in row["metrics"].values())
    assert {finding.kind for finding in diff.findings} <= {"not-a-row"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (b"PK\x03\x04\x00\xff", "binary"),
        (CLEAN.replace("small", "petit\u00e9").encode("cp1252"), "CSV UTF-8"),
        ("a,b\n1,2\n", "no header row"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN.replace("2.25", "2,25"), "t.csv:3: the row has 8 cells"),
        (CLEAN[:-12], "t.csv:4: the row has 4 cells"),
        (CLEAN.replace("987.125", "9B7"), "t.csv:3: train_tokens_per_second is '9B7', which is not a number"),
        (CLEAN.replace("gpus", "Model"), "two columns"),
        (CLEAN.replace("\nsmall,lora", '\n"small,lora'), "t.csv:3"),
        ("model;tokens/s\nsmall;1.234\n", "t.csv:2: tokens/s is '1.234', which could"),
        ("model\ttokens/s\nsmall\t1,234\n", "t.csv:2: tokens/s is '1,234', which could"),
        ("model,latency\nsmall,3\n", "share no measured column"),
        (CLEAN.replace("13947.5", "13.6 GiB"), "t.csv:3: gpu_memory is '9175', without the unit"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(table, text, message):
    with pytest.raises(UsageError, match=message):
        rows.compare(table(CLEAN), table(text))


def test_units_in_cells(table):
    diff = rows.compare(
        table("name,memory,runtime\na,1 GiB,0:02:00\n"), table("name,memory,runtime\na,1024MiB,2 min\n")
    )

    assert [(metric["candidate"], metric["change"]) for metric in diff.rows[0]["metrics"].values()] == [
        (2**30, 0),
        (120, 0),
    ]


def test_every_status(table):
    header = "name,tokens/s,memory,loss\n"
    before = "".join(f"{name},100,5,2\n" for name in ("same", "edge", "slow", "fast", "fat", "broke", "zero", "lost"))
    after = "same,95,5,2\nedge,91,5.5,2\nslow,89,5,2\nfast,111,5,2\nfat,200,6,2\nbroke,,5,\nzero,0,5,2\nlost,99,5,nan\n"
    before += "gone,1,5,2\nnever,,,\nmended,,,\nbad,,,\n"
    diff = rows.compare(table(header + before), table(header + after + "mended,1,5,2\nbad,,,\nfresh,1,5,2\n"))

    assert [(row["key"]["name"], row["status"]) for row in diff.rows] == [
        *[(name, "newly-failing") for name in ("broke", "zero", "lost")],
        ("gone", "missing"),
        ("slow", "regression"),
        ("fat", "regression"),
        ("mended", "fixed"),
        ("fast", "improvement"),
        ("fresh", "new"),
        ("never", "missing"),
        ("bad", "still-failing"),
        ("same", "unchanged"),
        ("edge", "unchanged"),
    ]


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [("a,1\nb,1", "a,1", "regression"), ("a,1\nb,", "a,1", "unchanged"), ("a,", "a,", "inconclusive"),
     ("a,1\nb,1", "a,\nb,", "regression")],
)  # fmt: skip
def test_verdict(table, before, after, verdict):
    header = "model,train_tokens_per_second\n"

    assert rows.compare(table(header + before), table(header + after)).verdict == verdict


def test_longer_runs_are_compared_by_rate(table):
    header = "model,epoch,train_runtime,train_samples_per_second\n"
    diff = rows.compare(table(header + "a,1,100,5"), table(header + "a,2,200,5"))

    assert diff.verdict == "unchanged" and "epoch differs" in diff.findings[0].message


def test_a_column_that_a_release_no_longer_prints_fails_no_row(table):
    header = "model,train_tokens_per_second,train_samples_per_second\n"
    diff = rows.compare(table(header + "a,900,5\nb,900,5"), table(header + "a,,5\nb,,4"))

    assert statuses(diff) == {("a",): "unchanged", ("b",): "regression"}


def test_the_key_of_an_unfamiliar_table(table):
    header = "commit,optimizer,length,accuracy,seed,step_time\n"
    before = "aa,adam,512,0.71,1,1.0\naa,adam,1024,0.72,2,2.0\naa,lion,512,0.73,3,1.0\n"
    after = "bb,lion,512,0.74,4,1.0\nbb,adam,1024,0.75,5,3.0\nbb,adam,512,0.76,6,1.0\n"
    diff = rows.compare(table(header + before), table(header + after))

    assert statuses(diff) == {
        ("adam", 1024): "regression",
        ("adam", 512): "inconclusive",
        ("lion", 512): "inconclusive",
    }
    assert "accuracy" in next(finding.message for finding in diff.findings if finding.kind == "not-understood")


def test_versions_in_a_key_are_text(table):
    versions = table("transformers,tokens/s\n4.1,100\n4.10,200\n")

    assert rows.compare(versions, versions).counts["unchanged"] == 2


def test_duplicates_are_repeats_or_name_what_separates_them(table):
    repeats = table("model,run,tokens/s\na,1,90\na,2,110\n")
    (row,) = rows.compare(repeats, table("model,run,tokens/s\na,3,100\n")).rows

    assert (row["runs"], row["metrics"]["tokens/s"]["change"]) == ((2, 1), 0)
    assert rows.compare(repeats, table("model,run,tokens/s\na,1,100\na,2,\n")).rows[0]["status"] == "newly-failing"
    with pytest.raises(UsageError, match="they differ in peft_method"):
        rows.compare(table(CLEAN), table(CLEAN), ["Model"])
    with pytest.raises(UsageError, match="no column 'size'"):
        rows.compare(table(CLEAN), table(CLEAN), ["size"])


ROWS = st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["", 1, 2]), st.none() | st.floats(1, 9)), min_size=1)


@given(ROWS, ROWS)
def test_every_row_appears_once(before, after):
    names = ("model", "gpus", "tokens/s")
    diff = rows.compare(*(tables.of([dict(zip(names, row, strict=True)) for row in side]) for side in (before, after)))

    assert [sum(row["runs"][side] for row in diff.rows) for side in (0, 1)] == [len(before), len(after)]
    assert (
        len(statuses(diff)) == len(diff.rows) == sum(diff.counts.values()) == len({row[:2] for row in before + after})
    )
    if {row[:2] for row in before if row[2]} - {row[:2] for row in after if row[2]}:
        assert diff.verdict == "regression"


def test_an_export_holds_no_formula_and_reads_back(table):
    names = ["=1+1", "--optim adamw", "@x", 'a,"b"']
    text = export.write(["variant", "change", "step_time"], [(name, -0.5, 1.0) for name in names])

    assert [row[:2] for row in csv.reader(io.StringIO(text))][1:3] == [["'=1+1", "-0.5"], ["'--optim adamw", "-0.5"]]
    assert table(text).settings("variant") == names


@pytest.mark.parametrize("pair", ["moe-pr126", "dense-pr106"])
def test_reference_tables_of_fms_acceleration(pair):
    folder = Path(os.environ.get("FMS_PERF_TEST_DATA", "")) / "tables"
    if not (folder / f"{pair}.expect.json").exists():
        pytest.skip("FMS_PERF_TEST_DATA has no fms-acceleration tables")
    expected = json.loads((folder / f"{pair}.expect.json").read_text())
    diff = rows.compare(tables.read(folder / expected["before"]), tables.read(folder / expected["after"]))

    def keys(found):
        return sorted(json.dumps(key, sort_keys=True) for key in found)

    def having(status):
        return keys(row["key"] for row in diff.rows if row["status"] == status)

    worse = [*expected["throughput_fell_over_10pct"], *expected["memory_rose_over_10pct"]]
    lost = expected["only_in_before"] + expected["newly_no_result"]
    assert (diff.key, diff.verdict) == (expected["key_columns"], "regression")
    assert having("missing") == keys(expected["only_in_before"])
    assert having("new") == keys(expected["only_in_after"])
    assert having("newly-failing") == keys(expected["newly_no_result"])
    assert having("regression") == keys(entry["key"] for entry in worse)
    assert diff.counts["still-failing"] == expected["no_result_in_both"]
    assert keys(row["key"] for row in diff.rows[: len(lost)]) == keys(lost)
    for entry in worse:
        metric = next(row for row in diff.rows if row["key"] == entry["key"])["metrics"][entry["column"]]
        assert (metric["verdict"], round(metric["change"] * 100, 2)) == ("regression", entry["change_pct"])


def test_a_threshold_that_is_given_holds_for_memory_too(table):
    before, after = (table(f"model,step_time,gpu_memory\na,1,{size}\n") for size in (100, 107))
    assert rows.compare(before, after).verdict == "unchanged"
    assert rows.compare(before, after, rule=DecisionRule(threshold="5%")).verdict == "regression"
