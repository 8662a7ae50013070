"""`gate`: all that the GitHub Action and the Tekton Task do."""

import json
import logging
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from fms_perf.cli import app, options
from fms_perf.errors import FmsPerfError, RunError, UsageError

if TYPE_CHECKING:
    from fms_perf.clients.github import Comment
    from fms_perf.store import Run

log = logging.getLogger(__name__)
_STOPPED = 128 + signal.SIGINT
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
    from fms_perf.engine.finishing import INTERRUPTED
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
    stopped = Result(name=name, error="The gate was stopped before it reached a verdict.")

    def say(result: Result, *, patient: bool) -> str | None:
        return _post(comment, gates.finished(result, render(result, "markdown"), commit, link), patient=patient)

    try:
        _post(comment, gates.measuring(name, commit, link), patient=True)
        # A runner kills a cancelled step within seconds, so the comment cannot wait until the jobs are removed.
        arguments = [baseline, candidate, *_words(flags), f"--name={name}"]
        run, is_whole = _compare(arguments, results, on_stop=lambda: say(stopped, patient=False))
        if not (result := run.result() or store.read(run.path / INTERRUPTED, Result)):
            raise RunError(f"{run.path} has no result.")
        code, trials = result.exit_code if is_whole else _STOPPED, run.trials()
    except KeyboardInterrupt:
        result, code, trials = stopped, _STOPPED, []
    except FmsPerfError as error:
        result, code, trials = Result(name=name, error=redacted(str(error))), error.exit_code, []

    sys.stdout.write(render(result, "table"))
    for file, output in _FILES.items():
        store.write(report / file, render(result, output, trials))
    if verdict_file:
        verdict_file.write_text(result.status)
    if warning := say(result, patient=code != _STOPPED):
        store.write(report / "report.md", f"> {warning}\n\n{render(result, 'markdown', trials)}")
    return code


def _words(flags: str) -> list[str]:
    try:
        return shlex.split(flags)
    except ValueError as error:
        raise UsageError(f"--flags: {error}.") from None


def _compare(arguments: list[str], results: Path, on_stop: Callable[[], object]) -> tuple[Run, bool]:
    """The run, and whether it got to its end. It has its own process, so that any end reaches the pull request."""
    from fms_perf import store

    lifeline, held = os.pipe()
    command = [sys.executable, "-P", "-c", f"from {__name__} import attended; attended({lifeline})", "compare-images"]
    error: list[str] = []
    with tempfile.TemporaryFile() as printed, os.fdopen(held, "w") as holding:
        with subprocess.Popen(
            [*command, *arguments, f"--results={results}", "--output=json"],
            stdout=printed,
            stderr=subprocess.PIPE,
            errors="replace",
            pass_fds=[lifeline],
            start_new_session=True,
        ) as process:
            os.close(lifeline)
            try:
                for line in process.stderr or ():
                    sys.stderr.write(line)
                    if error or line.startswith("error: "):
                        error.append(line.removeprefix("error: ").strip())
            except KeyboardInterrupt:
                holding.close()
                on_stop()
                sys.stderr.writelines(process.stderr or ())
        printed.seek(0)
        try:
            document = json.load(printed)
            return store.Run(results / document["name"] / document["run"]), process.returncode != _STOPPED
        except ValueError, KeyError:
            if holding.closed:
                raise KeyboardInterrupt from None
            message = " ".join(error) or f"compare-images ended with code {process.returncode} and no result."
            raise (UsageError if process.returncode == UsageError.exit_code else RunError)(message) from None


def attended(lifeline: int) -> None:
    """The command line, stopped as by SIGTERM once the gate lets go of this pipe, as it does even if it is killed."""

    def watch() -> None:
        os.read(lifeline, 1)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
    app.main()


def _post(comment: Comment | None, markdown: str, *, patient: bool) -> str | None:
    """A warning if it fails. The verdict decides the gate, even where it cannot be posted, as from a fork."""
    try:
        if comment and not comment.write(markdown, patient=patient):
            log.info("The comment now belongs to a later run, and is left as it is.")
    except RunError as error:
        warning = f"Cannot comment on the pull request: {error} A comment that is there may be for an earlier commit."
        log.warning("%s", warning)
        return warning
    return None
