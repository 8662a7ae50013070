"""A probe line that no trial would write costs that line at most."""

import json

import pytest

from fms_perf import logs
from fms_perf.logs.probe import MARK
from tests.commands import fms_perf
from tests.unit.test_entrypoint_records import TRIAL

ODD_VALUES = {"surrogate": '"\\ud800"', "digits": "9" * 5000, "deep": "[" * 3000 + "]" * 3000}
RECORDS = [
    '{"kind": "note", "topic": "x", "message": %s}',
    '{"kind": "not_covered", "what": %s}',
    '{"kind": "arguments", "arguments": {"a": %s}}',
    '{"kind": "packages", "trainer": true, "packages": {"a": %s}}',
    '{"kind": "rehearsed", "rank": 0, "part": %s}',
    '{"kind": "step", "rank": 0, "step": %s}',
]


@pytest.mark.parametrize("odd", ODD_VALUES)
def test_the_rest_of_the_log_is_read(tmp_path, odd):
    lines = [*map(json.dumps, TRIAL[:-2]), *(each % ODD_VALUES[odd] for each in RECORDS), *map(json.dumps, TRIAL[-2:])]
    (tmp_path / "log").write_text("".join(f"{MARK}{line}\n" for line in lines))
    assert logs.read([tmp_path / "log"]).model_dump_json()
    done = fms_perf(tmp_path, "parse", "log", "-o", "json")
    assert done.returncode == 0 and '"ok"' in done.stdout
    assert fms_perf(tmp_path, "compare", "log", "log", "-o", "json").returncode in (0, 4)
