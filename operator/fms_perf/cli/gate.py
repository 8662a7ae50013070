"""`gate`: all that the GitHub Action and the Tekton Task do."""

import json
import logging
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from fms_perf.cli import options
from fms_perf.errors import FmsPerfError, RunError, UsageError

if TYPE_CHECKING:
    from fms_perf.clients.github import Comment
    from fms_perf.store import Run

log = logging.getLogger(__name__)
_FILES = {"report.md": "markdown", "report.html": "html", "result.json": "json", "junit.xml": "junit"}


def gate(
    baseline: str,
    candidate: str,
    /,
    *,
    flags: Annotated[str, Parameter(allow_leading_hyphen=True)] = "",
    name: str = "gate",
    report: Path = Path("fms-perf-report"),
    verdict_file: Path | None = None,
    pull_request: str = "",
    commit: str = "",
    link: str = "",
    results: options.Results = options.DEFAULT_RESULTS,
) -> int:
    """Compare two images in CI, keep the report, and comment on the pull request. Exits as compare-images does.

    Parameters
    ----------
    baseline
        What the candidate is compared with.
    candidate
        The new image.
    flags
        Flags of compare-images, as one text that is quoted as for a shell.
    name
        The name that results are stored under. A pull request gets one comment for each name.
    report
        The folder for report.md, report.html, result.json and junit.xml.
    verdict_file
        A file for the verdict alone, or `failed`.
    pull_request
        Its address on GitHub. The token is read from GITHUB_TOKEN.
    commit
        The commit that the comment names.
    link
        The address at which the comment's readers find the report.
    """
    from fms_perf import store
    from fms_perf.clients import github
    from fms_perf.redaction import redacted
    from fms_perf.report import gates, render
    from fms_perf.result.model import Result

    report.mkdir(parents=True, exist_ok=True)
    for file in _FILES:  # a folder that is used again must not show the last run's verdict
        (report / file).unlink(missing_ok=True)
    if verdict_file:
        verdict_file.write_text("failed")
    token = os.environ.pop(github.TOKEN, "").strip()  # trials on this machine would inherit it
    comment = github.Comment(pull_request, token, name) if pull_request else None
    _post(comment, gates.measuring(name, commit, link))
    try:
        run = _compare([baseline, candidate, *_words(flags), f"--name={name}"], results)
        if not (result := run.result()):
            raise RunError(f"{run.path} has no result.")
        code, trials = result.exit_code, run.trials()
    except FmsPerfError as error:
        result, code, trials = Result(name=name, error=redacted(str(error))), error.exit_code, []

    sys.stdout.write(render(result, "table"))
    for file, output in _FILES.items():
        store.write(report / file, render(result, output, trials))
    if verdict_file:
        verdict_file.write_text(result.status)
    _post(comment, gates.finished(result, render(result, "markdown"), commit, link))
    return code


def _words(flags: str) -> list[str]:
    try:
        return shlex.split(flags)
    except ValueError as error:
        raise UsageError(f"--flags: {error}.") from None


def _compare(arguments: list[str], results: Path) -> "Run":
    """Runs compare-images in a process of its own, so that any end of it still reaches the pull request."""
    from fms_perf import store

    command = [sys.executable, "-m", "fms_perf", "compare-images", *arguments, f"--results={results}", "--output=json"]
    error: list[str] = []
    with tempfile.TemporaryFile() as printed:
        with subprocess.Popen(
            command, stdout=printed, stderr=subprocess.PIPE, errors="replace", start_new_session=True
        ) as process:
            try:
                for line in process.stderr or ():
                    sys.stderr.write(line)
                    if error or line.startswith("error: "):
                        error.append(line.removeprefix("error: ").strip())
            except KeyboardInterrupt:
                process.terminate()  # it removes its jobs
                sys.stderr.write(process.communicate()[1])
                raise
        printed.seek(0)
        try:
            document = json.load(printed)
            return store.Run(results / document["name"] / document["run"])
        except (ValueError, KeyError):
            message = " ".join(error) or f"compare-images ended with code {process.returncode} and no result."
            raise (UsageError if process.returncode == UsageError.exit_code else RunError)(message) from None


def _post(comment: "Comment | None", markdown: str) -> None:
    """The verdict decides the gate, even where it cannot be posted, as from a fork."""
    try:
        if comment and not comment.write(markdown):
            log.info("The comment now belongs to a later run, and is left as it is.")
    except RunError as error:
        log.warning("Cannot comment on the pull request: %s", error)
