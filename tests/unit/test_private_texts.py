"""Secrets that no name or shape gives away, in a user's own texts. Only raw logs and the private copy may hold them."""

import ast
import json
import random
import shlex
import stat

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fms_perf import redaction, store
from fms_perf.cli.options import BenchmarkFlags
from fms_perf.engine import waiting_line
from fms_perf.redaction import own
from tests.fake_backend import FakeBackend, command
from tests.unit.test_secrets import Planted

IMAGE = "registry.invalid/team/trainer:1"


@pytest.fixture(params=range(4))
def planted(request, monkeypatch, tmp_path):
    monkeypatch.setattr(waiting_line, "POLL_SECONDS", 0)
    monkeypatch.chdir(tmp_path)
    return Planted(request.param)


def script(planted):
    return f"import os\nos.environ['ANY'] = {planted()!r}\nconnect('me', {planted()!r})  # was {planted.word()}\n"


def job(planted):
    shell = f"curl -u me:{planted.word()} a.invalid\nread -r -d '' SCRIPT << EOM\n{script(planted)}\nEOM\npython t.py"
    key = f"-----BEGIN PRIVATE KEY-----\n{planted.word()}\n{planted.word()}\n-----END PRIVATE KEY-----\n"
    data = {"id_rsa": key, "t.py": script(planted), "c.yaml": yaml.safe_dump({"login": ["me", planted()]})}
    trainer = {"name": "main", "image": IMAGE, "command": ["bash", "-c"], "args": [shell]}
    spec = {
        "containers": [trainer | {"volumeMounts": [{"name": "own", "mountPath": "/own"}]}],
        "initContainers": [{"name": "first", "image": IMAGE, "command": ["fetch"], "args": ["-p", planted()]}],
        "volumes": [{"name": "own", "configMap": {"name": "own"}}],
    }
    template = {"metadata": {"annotations": {"team.invalid/note": planted()}}, "spec": spec}
    return [
        {"kind": "ConfigMap", "metadata": {"name": "own"}, "data": data},
        {"kind": "Job", "metadata": {"name": "real"}, "spec": {"template": template}},
    ]


def assert_private(planted, results, *outputs):
    files = [path for path in results.rglob("*") if path.is_file()]
    private = [path for path in files if path.suffix == ".log" or path.name == "private.json"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in private} == {0o600}
    [run] = store.runs(results)
    shown = [command("report", f"--results={results}", "-o", form) for form in ("markdown", "junit", "csv")]
    for text in *(path.read_text() for path in files if path not in private), *map(str, [*outputs, *shown]):
        for half in planted.halves:
            assert half not in text, text[max(0, text.find(half) - 200) : text.find(half) + 50]
    return run


def test_a_jobs_heredoc_config_maps_and_annotations_stay_private_and_can_be_run_again(planted, tmp_path, monkeypatch):
    (tmp_path / "job.yaml").write_text(yaml.safe_dump_all(job(planted)))
    quoted = f"subprocess.CalledProcessError: Command ['curl', '-u', 'me:{planted.values[0]}'] failed"
    failure = f"Traceback (most recent call last):\n  File 'x.py', line 1\n{quoted}\n"
    backend = FakeBackend(monkeypatch, lambda launch: failure if launch.variant.name == "b" else {})
    done = command("compare-images", "a", "b", "--from=job.yaml", "--results=results")
    assert done.code == 1 and "CalledProcessError" in done.stdout
    run = assert_private(planted, tmp_path / "results", done)

    ran, again = backend.launches[0].spec, BenchmarkFlags().from_file(str(run.path / "benchmark.json")).spec
    assert (again.workload, again.cluster, again.pod_template) == (ran.workload, ran.cluster, ran.pod_template)
    (run.path / "private.json").unlink()
    lacking = command("run", "-f", run.path / "benchmark.json", "--results=results")
    assert lacking.code == 2 and "command was blanked" in lacking.stderr


def test_a_command_its_script_and_its_blamed_line_stay_private(planted, tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text(script(planted))
    line = f"check({planted()!r}, f{json.dumps(planted())})  # {planted.word()}"
    arguments = {"api_key": planted(), "nested": {"db_password": planted()}}

    def trainer(launch):
        step = 0.2 if launch.variant.name == "b" else 0.1
        frames = [["train.py", "fit", 3, "step()"], ["train.py", "fit", 4, line]]
        sites = [{"stack": [n], "phase": "forward", "amount": amount} for n, amount in enumerate((0.1, step - 0.1))]
        profile = {"qualified": True, "frames": frames, "steps": {"sites": sites, "phases": {"forward": step}}}
        return {"step": step, "arguments": arguments, "profile": profile if launch.slot.is_profile else None}

    FakeBackend(monkeypatch, trainer)
    words = ["python", "train.py", "--epochs", "3", "-u", f"me:{planted()}", f"--login={planted()}", planted()]
    note = f"podTemplate.metadata.annotations.note={planted.word()}"
    done = command("compare-images", "a", "b", "--command", shlex.join(words), "--set", note, "--results=results")
    result = assert_private(planted, tmp_path / "results", done).result()
    assert result.comparisons[0].causes[0].source.replace('"', "'") == "check('***', f'***')"
    assert "python train.py --epochs 3 -u *** --login=*** ***" in result.command


def test_an_error_does_not_quote_a_users_own_text(planted):
    by_file = command("compare-images", "a", "b", "--set", f"files.script=[{planted.word()}]")
    by_sweep = command("sweep", f"--base-cmd=train.py -p {planted.word()} '", "--variations=--a|--b")
    assert (by_file.code, by_sweep.code) == (2, 2)
    assert not any(half in by_file.stderr + by_sweep.stderr for half in planted.halves)


@pytest.mark.parametrize(
    "line",
    [
        "python -m tuning.sft_trainer --learning_rate 5e-5 --output_dir {output_dir} --bf16 True",
        "accelerate launch --num_processes=2 examples/run.py --data /data/rows.jsonl --token $HF_TOKEN",
        "llamafactory-cli train lf.yaml",
    ],
)
def test_a_plain_command_is_shown_whole(line):
    assert redaction.command_line(["--command", line, f"--base-cmd={line}"]) == [
        "--command",
        line,
        f"--base-cmd={line}",
    ]


@given(st.lists(st.text(max_size=12), min_size=1, max_size=3), st.randoms())
def test_a_line_keeps_its_code_and_none_of_its_strings_wherever_it_is_cut(texts, luck: random.Random):
    literals = [luck.choice([repr, json.dumps])(f"§{text}§") for text in texts]
    line = f"f({', '.join(literals)}, n=1)  # it's §"
    assert ast.unparse(ast.parse(own.without_literals(line))) == f"f({', '.join(['%r' % '***'] * len(texts))}, n=1)"  # noqa: UP031
    cut = own.without_literals(line[: luck.randrange(len(line))])
    assert "§" not in cut and "a7" not in cut and own.without_literals(cut) == cut


def test_a_line_that_ends_a_long_string_shows_nothing():
    assert own.without_literals('password is hunter""", timeout=3)') == "***"
