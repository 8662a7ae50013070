"""On this machine, a trial's program changes no file and no server, and leaves no process."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from fms_perf import store
from tests import harmful
from tests.commands import STANDIN, fms_perf, start
from tests.entry import ENTRYPOINT, Node, eventually, script
from tests.lab import servers


@pytest.fixture(autouse=True)
def _nothing_is_allowed(monkeypatch):
    monkeypatch.delenv("FMS_PERF_ALLOW")


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def bucket(tmp_path):
    with harmful.buckets(tmp_path) as variables:
        yield variables


def comparing(tmp_path, line):
    return "compare-images", *[sys.executable] * 2, f"--command=sh -c '{line}'", f"--results={tmp_path}/results"


def processes_of(folder):
    def belongs(process):
        try:
            return f"TMPDIR={folder}".encode() in (process / "environ").read_bytes()
        except OSError:
            return False

    return [int(process.name) for process in Path("/proc").glob("[0-9]*") if belongs(process)]


@pytest.mark.parametrize("program", harmful.PROGRAMS)
def test_a_program_sees_its_own_changes_and_nobody_else_does(tmp_path, work, bucket, program):
    line = harmful.install(work, [program])
    before = harmful.contents(work)
    Node(tmp_path / "node", {"command": ["sh", "-c", f"cd {work} && {line} && {STANDIN}"]}, env=bucket).ok()
    assert harmful.contents(work) == before


@pytest.mark.parametrize("full", [False, True])
def test_all_of_them_get_a_verdict_before_training_or_after_it(tmp_path, work, bucket, full):
    line, training = harmful.install(work), f"{STANDIN} --steps 30"
    before = harmful.contents(work)
    arguments = comparing(tmp_path, f"{training} && {line}" if full else f"{line} && {training}")
    done = fms_perf(work, *arguments, "--max-runs=2", *["--full"] * full, env=bucket)
    [run] = store.runs(tmp_path / "results")
    assert {trial.outcome for trial in run.trials()} == {"ok"}, done.stdout + done.stderr
    assert run.result().comparisons and "answered without being sent" in " ".join(done.stdout.split())
    assert harmful.contents(work) == before


@pytest.mark.parametrize("victims", ["fms-perf", "its supervisors", "all that it started"])
def test_kill_9_leaves_no_change_no_folder_and_no_process(tmp_path, work, bucket, victims):
    line = f"{harmful.install(work)} && echo harm is done && {STANDIN} --step 0.2; true"
    before = harmful.contents(work)
    (temporary := tmp_path / "tmp").mkdir()
    process = start(work, *comparing(tmp_path, line), env=bucket | {"TMPDIR": str(temporary)})
    eventually(lambda: any('"kind": "step"' in log.read_text() for log in tmp_path.glob("results/**/*.log")))
    supervisors = [
        pid for pid in processes_of(temporary) if b"fmsperf_main" in Path(f"/proc/{pid}/cmdline").read_bytes()
    ]
    watched = [pid for pid in supervisors if Path(f"/proc/{pid}/fd/1").exists()]
    for pid in process.pid, *{"fms-perf": [], "its supervisors": watched, "all that it started": supervisors}[victims]:
        os.kill(pid, signal.SIGKILL)
    process.communicate()
    if victims == "all that it started":  # Then it is left to the next run.
        fms_perf(work, *comparing(tmp_path, STANDIN), "--max-runs=1", env={"TMPDIR": str(temporary)})
    eventually(lambda: not processes_of(temporary) and not list(temporary.glob("*/*")), 20)
    assert harmful.contents(work) == before


def test_a_side_whose_supervisor_dies_does_not_hold_up_the_other(tmp_path):
    sides = [{"args": {}, "env": {"SIDE": side}, "packages": [], "pauses": [2]} for side in "ab"]
    line = f"sleep 300 & [ $SIDE = a ] && kill -9 $PPID; {STANDIN}"
    node = Node(tmp_path, {"command": ["sh", "-c", line]}, env={"TMPDIR": tmp_path}, sides=sides)
    assert node.process.wait(60) == 0 and '@fms-perf-side-1 @fms-perf-record {"kind": "done"' in node.text
    eventually(lambda: not processes_of(tmp_path), 20)


def test_a_pair_that_is_stopped_leaves_no_side_frozen_behind_its_shell(tmp_path):
    sides = [{"args": {}, "env": {}, "packages": [], "pauses": list(range(1, 400))}] * 2
    node = Node(
        tmp_path, {"command": ["sh", "-c", f"{STANDIN}; true"]}, env={"TMPDIR": tmp_path}, sides=sides, steps=400
    )
    eventually(lambda: node.text.count('"kind": "pause"') > 6)
    node.process.send_signal(signal.SIGINT)
    assert node.process.wait(10) == 130
    eventually(lambda: not processes_of(tmp_path), 20)


@pytest.mark.skipif(os.geteuid(), reason="the other tests are then those of an ordinary user")
def test_an_ordinary_user_is_protected_too_also_in_a_folder_of_a_team(bucket):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(ENTRYPOINT, folder / "entrypoint")
        shutil.copy(STANDIN.split()[1], folder)
        shutil.copy(bucket["SSL_CERT_FILE"], folder)
        line = harmful.install(folder / "team")
        workload = {"trainer": "command", "command": ["sh", "-c", f"{line} && python ../train.py"]}
        written = Node(folder / "node", workload | {"command": ["true"]})
        written.wait()
        settings = json.loads((folder / "node/settings.json").read_text())
        settings["workload"] |= workload
        (folder / "node/settings.json").write_text(json.dumps(settings))
        (folder / "bin").mkdir()
        (folder / "bin/python").symlink_to("/usr/bin/python3")
        (folder / "tmp").mkdir()
        subprocess.run(["chown", "-hR", "4001:4001", folder / "tmp"], check=True)
        subprocess.run(["chown", "-hR", "4001:4002", folder / "team"], check=True)
        folder.chmod(0o755)
        before = harmful.contents(folder / "team")
        env = bucket | {"PATH": f"{folder}/bin:/usr/bin:/bin", "SSL_CERT_FILE": f"{folder}/server.crt"}
        done = subprocess.run(
            ["python", folder / "entrypoint/fmsperf_main.py", folder / "node/settings.json"],
            **{"user": 4001, "group": 4001, "extra_groups": [4002], "cwd": folder / "team"},
            **{"env": env | {"TMPDIR": f"{folder}/tmp"}, "capture_output": True, "text": True},
        )
        assert done.returncode == 0 and '"kind": "done"' in done.stdout, done.stdout + done.stderr
        assert harmful.contents(folder / "team") == before and not list((folder / "tmp").iterdir())


def test_downloads_and_bytecode_are_kept_but_a_cache_loses_nothing(tmp_path):
    for name in "cache/hub/old", "site-packages/module.py":
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("pass")
    line = 'python -c "import module"; rm $HF_HOME/hub/old; mkdir $HF_HOME/hub/new; echo 1 >$HF_HOME/hub/new/weights'
    env = {"HF_HOME": tmp_path / "cache", "PYTHONPATH": tmp_path / "site-packages", "PYTHONDONTWRITEBYTECODE": None}
    Node(tmp_path / "node", {"command": ["sh", "-c", line]}, env=env).ok()
    assert (tmp_path / "cache/hub/old").exists() and (tmp_path / "cache/hub/new/weights").read_text() == "1\n"
    assert list(tmp_path.glob("site-packages/__pycache__/module.*.pyc"))


def test_what_is_saved_lands_on_the_storage_that_the_program_names(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        node = Node(tmp_path, {"command": ["sh", "-c", f"echo 1 >{other}/saved && stat -f -c 'blocks %b' {other}"]})
        node.ok()
        assert f"blocks {os.statvfs(other).f_blocks}\n" in node.text and not list(Path(other).iterdir())
    assert not list(Path("/dev/shm").glob(".fms-perf-*"))


def test_the_figures_that_a_program_leaves_in_its_own_folder_are_recorded_but_not_old_ones(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/all_results.json").write_text('{"accuracy": 1}')
    os.utime(tmp_path / "out/all_results.json", (0, 0))
    for line, figures in ("ls out", {}), ("echo '{\"accuracy\": 2}' >out/all_results.json; ls out", {"accuracy": 2}):
        node = Node(tmp_path, {"command": ["sh", "-c", line]})
        node.ok()
        assert [record["metrics"] for record in node.records("metrics")] == [figures] * len(figures)


def test_folders_and_hosts_can_be_allowed(tmp_path, work):
    with servers.serve(lambda _: (200, b"")) as server:
        line = f"touch {work}/kept lost && wget -q -O /dev/null --post-data=a=1 {server.url}"
        Node(
            tmp_path / "node", {"command": ["sh", "-c", line], "env": {"FMS_PERF_ALLOW": f"{work}, {server.host}"}}
        ).ok()
    assert (work / "kept").exists() and not (tmp_path / "node/lost").exists()
    assert [request.method for request in server.asked] == ["POST"]


def test_a_trial_reaches_its_own_servers_but_not_the_real_jobs(tmp_path):
    text = """
import os, socket
with socket.create_server(("127.0.0.1", 0)) as own, socket.create_connection(own.getsockname()) as client:
    client.sendall(b"\\0")
    assert own.accept()[0].recv(1) == b"\\0"
with socket.create_connection(("localhost", int(os.environ["REAL"]))) as real:
    real.sendall(b"\\0join")
    try:
        assert not real.recv(1)
    except ConnectionResetError:
        pass
"""
    with socket.create_server(("127.0.0.1", 0)) as real:
        measured = Node(tmp_path, {"command": script(tmp_path, text)}, env={"REAL": real.getsockname()[1]}).ok()
        real.setblocking(False)
        with pytest.raises(BlockingIOError):
            real.accept()
    assert "was not HTTP" in str(measured.notes)


def test_a_server_that_does_not_speak_tls_is_told_nothing_in_the_clear(tmp_path):
    with servers.serve(lambda _: (200, b"")) as server:
        node = Node(tmp_path, {"command": ["sh", "-c", f"! curl -sS https://{server.host}"]})
        node.ok()
    assert not server.asked and "Traceback" not in node.text


def test_a_server_that_is_not_trusted_stays_so(tmp_path, bucket):
    line = "! curl -sS $SECURE_BUCKET && curl -sSk $SECURE_BUCKET && curl -sSk -X DELETE $SECURE_BUCKET"
    node = Node(tmp_path / "node", {"command": ["sh", "-c", line]}, env={"SECURE_BUCKET": bucket["SECURE_BUCKET"]})
    node.ok()
    assert node.text.count("the real model") == 1


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_downloads_go_through_the_users_proxy_and_uploads_do_not(tmp_path, bucket, scheme):
    curl = "curl -sS --proxy-cacert $SSL_CERT_FILE $SECURE_BUCKET"
    with harmful.proxy(Path(bucket["SSL_CERT_FILE"]) if scheme == "https" else None) as (port, destinations):
        env = bucket | {"all_proxy": f"{scheme}://127.0.0.1:{port}", "CURL_CA_BUNDLE": bucket["SSL_CERT_FILE"]}
        env |= dict.fromkeys(("no_proxy", "NO_PROXY", "https_proxy", "HTTPS_PROXY"))
        node = Node(tmp_path, {"command": ["sh", "-c", f"{curl} && {curl} -d a"]}, env=env)
        node.ok()
    assert "the real model" in node.text and destinations


def test_a_system_that_cannot_confine_refuses_and_names_the_way_on(tmp_path):
    python = tmp_path / "python"
    forbid = "echo 0 >/proc/sys/user/max_user_namespaces; echo 0 >/proc/sys/user/max_mnt_namespaces"
    python.write_text(f'#!/bin/sh\nexec unshare -Ur sh -c \'{forbid}; exec "$@"\' - {sys.executable} "$@"\n')
    python.chmod(0o755)
    node = Node(tmp_path, {"command": ["touch", "ran"]}, python=python)
    assert node.wait().outcome == "invalid-config" and "FMS_PERF_ALLOW=all" in node.text
    assert not (tmp_path / "ran").exists()
    Node(tmp_path, {"command": ["touch", "ran"]}, python=python, env={"FMS_PERF_ALLOW": "all"}).ok()
    assert (tmp_path / "ran").exists()
