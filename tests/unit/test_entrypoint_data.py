"""Datasets, their replication and order, and `fms-perf dataset`."""

import json
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fms_perf.cli.app import execute
from fms_perf.spec import workload
from tests.entry import ENTRYPOINT

sys.path.append(str(ENTRYPOINT))
from fmsperf.channel import Failure
from fmsperf.trainer.examples import Examples
from fmsperf.workload.data import Dataset, converted
from fmsperf.workload.order import Skips, shuffled


def spec(**fields):
    return workload.Dataset(**fields).model_dump()


@pytest.mark.parametrize(
    ("rows", "copies", "size"), [(52_002, 0.1, 5200), (100, 1.15, 115), (10, 1.2, 12), (3, 2.5, 7)]
)
def test_replication_is_exact(rows, copies, size):
    assert Dataset(spec(rows=rows, replication=copies)).size == size


def test_replication_writes_whole_copies_and_then_the_first_rows(tmp_path):
    (tmp_path / "in").write_text("".join(f'{{"id": {n}}}\n' for n in range(4)))
    Dataset(spec(source=str(tmp_path / "in"), replication=2.5)).write(tmp_path / "out", convert=True)
    assert [json.loads(line)["id"] for line in (tmp_path / "out").read_text().splitlines()] == [0, 1, 2, 3] * 2 + [0, 1]


def test_a_hundred_copies_of_52_002_rows_are_not_held_in_memory(tmp_path):
    Dataset(spec()).write(tmp_path / "rows.jsonl", convert=True)
    tracemalloc.start()
    dataset = Dataset(spec(source=str(tmp_path / "rows.jsonl"), replication=100))
    dataset.write(tmp_path / "sample.jsonl", convert=True, sample=500)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert dataset.size == 5_200_200
    assert peak < (tmp_path / "rows.jsonl").stat().st_size / 10


@pytest.mark.parametrize(
    "content",
    [
        '{"text": "é"}\n{"text": "b"}',
        '\ufeff{"text": "é"}\r\n\r\n{"text": "b"}\r\n\r\n',
        '\ufeff\n [\n  {"text": "é"},\n  {"text": "b"}\n]\n',
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "rows.json").write_bytes(content.encode())
    rows = Dataset(spec(source=str(tmp_path / "rows.json"))).rows
    assert [rows[index]["text"] for index in range(len(rows))] == ["é", "b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "nothing to train on"),
        ('{"text": "a"}'.encode("utf-16"), "UTF-16"),
        (b'{"text": "a"}\n\n{"text": "b', "line 3, is not UTF-8 JSON"),
        (b'{"text": "\xe9"}', "line 1, is not UTF-8 JSON"),
        (b"text,label\na,b\n", "one object a line"),
        (b'["a"]', "row 1, is not a JSON object"),
        (b'{"messages": []}', "no text under `output`, only: messages"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, capsys, content, message):
    (tmp_path / "rows").write_bytes(content)
    assert execute(["dataset", "stats", str(tmp_path / "rows")]) == 2
    assert message in capsys.readouterr().err


def test_a_replication_that_leaves_no_row_is_refused():
    with pytest.raises(Failure, match=r"5 rows at replication 0\.1"):
        Dataset(spec(rows=5, replication=0.1))


def test_alpaca_rows_become_one_text_with_the_answer_after_the_label():
    row = converted({"instruction": "Add.", "input": "1 2", "output": "3"})
    assert row == {"output": "### Instruction: Add.\n### Input: 1 2\n### Label: 3"} == converted(row)


@given(st.integers(2, 200), st.integers(0, 50))
def test_a_cut_row_keeps_some_of_its_answer(limit, row):
    features = Examples(spec(), {}, limit).features(row)
    assert len(features["labels"]) == len(features["input_ids"]) <= limit
    assert features["labels"][-1] == features["input_ids"][-1]


@given(st.integers(1, 300), st.integers(0, 2**32), st.integers(0, 3))
def test_each_pass_takes_every_row_once(size, seed, epoch):
    assert sorted(shuffled(epoch * size + at, size, seed) for at in range(size)) == list(range(size))


def test_seeds_and_passes_have_orders_of_their_own():
    orders = {tuple(shuffled(start + at, 50, seed) for at in range(50)) for seed in (1, 2) for start in (0, 50)}
    assert len(orders) == 4


def test_ranges_merge_where_they_overlap_or_share_an_end():
    assert Skips(["2-7", "1-5", "7-8", "9-9", "3-4"]).ranges == [(1, 8), (9, 9)]


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(0, 5)), max_size=4), st.integers(1, 4))
def test_skipping_equals_drawing_and_dropping(spans, size):
    skips = Skips([f"{start}-{start + more}" for start, more in spans])
    batches = (range(first, first + size) for first in range(0, 10_000, size))
    for iteration in range(1, 40):
        for _ in range(iteration, dict(skips.ranges).get(iteration, 0) + 1):
            next(batches)
        assert skips.samples(iteration, size) == next(batches)


def test_after_skipping_2_to_4_iteration_10_trains_on_batch_13(capsys):
    command = "dataset samples --iterations 10-11 --batch-size 2 --skip-train-iteration-range 2-4 -o json"
    assert execute(command.split()) == 0
    answer = json.loads(capsys.readouterr().out)
    assert answer == [{"iteration": 10, "samples": [24, 25]}, {"iteration": 11, "samples": [26, 27]}]


@pytest.mark.parametrize(
    "flags",
    [
        *(f"--iterations 1 --batch-size 1 --skip-train-iteration-range {bad}" for bad in ("3", "4-2", "0-1", "a-b")),
        "--iterations 1 --batch-size 0",
        "--iterations 1-999999999999 --batch-size 8",
        "--iterations 1 --batch-size 1 --dataset-replication 0",
    ],
)
def test_bad_flags_are_refused(capsys, flags):
    assert execute(["dataset", "samples", *flags.split()]) == 2
    assert capsys.readouterr().err.count("\n") == 1


def test_stats_weigh_each_row_by_its_copies(tmp_path, capsys):
    (tmp_path / "rows").write_text("".join(json.dumps({"input_ids": [5] * n}) + "\n" for n in (100, 10, 20, 30)))
    assert execute(["dataset", "stats", str(tmp_path / "rows"), "--dataset-replication", "2.5", "-o", "json"]) == 0
    lengths = {"mean": 43, "min": 10, "median": 20, "p95": 100, "max": 100}
    assert json.loads(capsys.readouterr().out) == {"source_rows": 4, "rows": 10, "tokens": 430, "length": lengths}
