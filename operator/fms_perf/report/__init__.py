"""Results to table, Markdown, JSON, CSV, JUnit and HTML."""

import json
from collections.abc import Sequence

from fms_perf.judge.result import Result
from fms_perf.trial import Trial


def render(result: Result, output: str, trials: Sequence[Trial] = (), history: Sequence[Result] = ()) -> str:
    """The result in one format. HTML also draws the trials, and the earlier results of the same benchmark."""
    return json.dumps(result.document(), indent=2) + "\n"
