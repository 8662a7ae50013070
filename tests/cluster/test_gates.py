"""The Action's scripts and the Task's step, as their runners would start them, against a mock of GitHub."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from tests.cluster.release import ROOT, operator_image
from tests.github import GitHub
from tests.lab.cluster import wait_until

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
TASK = yaml.safe_load((ROOT / "manifests/tekton-task.yaml").read_text())["spec"]


def flags(images, *more):
    short = ["--set=args.steps=100000", "--set=decision.steps=12", "--set=decision.profile=never", "--threshold=60%"]
    short += [f"--set=decision.thresholds.{metric}=90%" for metric in ("hostMemory", "startupTime")]
    return shlex.join(["--command", shlex.join(images.standin_command), *short, *more])


def test_the_action_and_the_manuals_workflow_pass_actionlint(tmp_path):
    """actionlint reads a composite action's inputs but not its steps, so those are also given to it as a job's."""
    workflows = tmp_path / ".github/workflows"
    workflows.mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    shutil.copy(ROOT / "action.yml", tmp_path)
    example = re.search(r"```yaml\n(on:.*?)```", (ROOT / "docs/gates.md").read_text(), re.S)[1]
    (workflows / "manual.yml").write_text(re.sub(r"uses: \S+/fms-perf@\S+", "uses: ./", example))
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: output["value"] for name, output in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    (workflows / "steps.yml").write_text(json.dumps({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"a": job}}))
    linted = subprocess.run(["actionlint", "-verbose"], cwd=tmp_path, capture_output=True, text=True)
    assert linted.returncode == 0 and "0 errors in 2 files" in linted.stderr, linted.stdout + linted.stderr
    assert '"shellcheck" was disabled' not in linted.stderr


def run_action(folder, variables, commit, **inputs):
    """The exit code of the gate's step. The lab has no index, so this environment stands for the installed one."""
    (folder / "fms-perf").symlink_to(Path(sys.executable).parents[1])
    context = {f"inputs.{name}": each.get("default") for name, each in ACTION["inputs"].items()}
    context |= {f"inputs.{name.replace('_', '-')}": value for name, value in inputs.items()}
    context["github.event.pull_request.head.sha || github.sha"] = commit
    context["steps.python.outputs.python-path"] = sys.executable
    runner = {
        "RUNNER_TOOL_CACHE": folder,
        "RUNNER_TEMP": folder,
        "GITHUB_OUTPUT": folder / "output",
        "GITHUB_STEP_SUMMARY": folder / "summary",
    }
    runner |= {"GITHUB_SERVER_URL": "https://github.invalid", "GITHUB_REPOSITORY": "team/images", "GITHUB_RUN_ID": "7"}
    codes = []
    for step in (step for step in ACTION["runs"]["steps"] if step.get("id") in ("gate", "summary")):
        own = {name: context[expression.strip("${} ")] for name, expression in step["env"].items()}
        env = os.environ | runner | own | variables
        codes.append(subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], cwd=folder, env=env).returncode)
    assert codes[1:] == [0]
    return codes[0]


def run_task(namespace, lab, env, **given):
    """The step as a pod, with Tekton's substitutions. Returns its exit code and its workspace."""
    workspace = lab.volume(namespace, "report")
    values = {f"params.{each['name']}": each.get("default") for each in TASK["params"]}
    values |= {f"params.{name.replace('_', '-')}": value for name, value in given.items()}
    values |= {"workspaces.report.path": "/workspace/report", "results.verdict.path": "/workspace/report/verdict"}
    [step] = json.loads(
        re.sub(r"\$\((.*?)\)", lambda name: json.dumps(values[name[1]])[1:-1], json.dumps(TASK["steps"]))
    )
    step["resources"] = step.pop("computeResources")
    step["env"] += [{"name": name, "value": value} for name, value in env.items()]
    step["volumeMounts"] = [{"name": "report", "mountPath": "/workspace/report"}]
    spec = {"serviceAccountName": "edit", "restartPolicy": "Never", "containers": [step]}
    spec["volumes"] = [{"name": "report", "persistentVolumeClaim": {"claimName": "report"}}]
    namespace.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "task"}, "spec": spec})
    wait_until(lambda: namespace.get("pod", "task")["status"]["phase"] in ("Succeeded", "Failed"), timeout=400)
    print(namespace.kubectl("logs", "task").stdout)
    return namespace.get("pod", "task")["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"], workspace


def test_two_pushes_through_the_action_and_the_task_share_one_comment(namespace, lab, images, tmp_path):
    old, new = (lab.for_pods(images.python(f"gated:{step}", env={"STANDIN_STEP": step})) for step in (0.02, 0.12))
    editor = namespace.member("edit")
    namespace.kubectl("create", "secret", "generic", "github", "--from-literal=token=workflow-token")
    authority = lab.state / "pki/apiserver.crt"  # for the node's address, and trusted by pods as the cluster's
    with GitHub(lab.address, authority) as github:
        shared = {"baseline": old, "candidate": new, "pull_request": github.pull_request}
        env, one_pair = {"KUBECONFIG": editor, "REQUESTS_CA_BUNDLE": authority}, flags(images, "--max-runs=1")
        code = run_action(tmp_path, env, "1111111", **shared, flags=one_pair, token="workflow-token")
        [comment] = github.comments
        assert (code, (tmp_path / "output").read_text()) == (4, "verdict=inconclusive\n")
        assert all(text in comment["body"] for text in ("inconclusive, which is", "1111111", "/actions/runs/7)"))
        assert (tmp_path / "summary").read_text() in comment["body"]
        assert "<svg" in (tmp_path / "fms-perf-gate/report.html").read_text()

        env = {"REQUESTS_CA_BUNDLE": "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"}
        env["FMS_PERF_INSECURE_REGISTRIES"] = old.partition("/")[0]
        shared |= {"image": operator_image(images), "flags": flags(images), "commit": "2222222"}
        code, workspace = run_task(namespace, lab, env, **shared)
        [comment] = github.comments
    assert (code, (workspace / "verdict").read_text()) == (1, "regression")
    assert "❌ regression" in comment["body"] and "2222222" in comment["body"] and "1111111" not in comment["body"]
    assert json.loads((workspace / "gate/result.json").read_text())["comparisons"][0]["verdict"] == "regression"
