"""Made-up secrets go in by every way, and must come out by none but the raw log."""

import json
import logging
import random
import shlex
import string
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fms_perf import redaction, store
from fms_perf.cli.stderr import SafeStream
from fms_perf.clients import registry
from fms_perf.controller import worker
from fms_perf.controller.metrics import Collector
from fms_perf.engine import waiting_line
from fms_perf.spec import files, matrix
from tests.fake_backend import FakeBackend, benchmark_of, command
from tests.webhook import Webhook

SECRET_NAMES = ["GITHUB_PAT", "DB_PASS", "AZURE_STORAGE_KEY", "wandb_key", "clientSecret", "PGPASSWORD", "hub_token"]


class Planted:
    """Each secret is two random halves around something awkward, so that half a leak shows too."""

    def __init__(self, seed):
        self.luck, self.values, self.halves = random.Random(seed), [], []

    def __call__(self, joints=("", " ", ", ", "'", '"', "\\", "/", "é", "  ", "\n", "=", "&<")):
        halves = ["".join(self.luck.choices(string.ascii_lowercase, k=self.luck.randint(7, 20))) + "7" for _ in "ab"]
        self.halves += [half[:7] for half in halves]
        self.values.append(self.luck.choice(joints).join(halves))
        return self.values[-1]

    def word(self):
        return self(["", "-", "_"])

    def named(self):
        return {self.luck.choice(SECRET_NAMES): self()}

    def address(self):
        return f"https://me:{quote(self(), safe='')}@index.invalid/{self.word()}/simple?signature={self.word()}"

    def spec(self):
        container = {"name": "pytorch", "env": [{"name": "PLAIN", "value": self()}]}
        group = {"name": "group", "set": {"env.IN_A_GROUP": self()}}
        return {
            "variants": [
                {"name": "a", "image": "a", "env": {"ANY_NAME": self()}},
                {
                    "name": "b",
                    "image": "b",
                    "args": self.named(),
                    "packages": [f"x @ https://{self.word()}@x.invalid/x"],
                },
            ],
            "repository": "registry.invalid/tuning",
            "workload": {
                "command": [
                    "sh",
                    "-c",
                    f"LOGIN={shlex.quote(self())} train --api-key {shlex.quote(self())} {{dataset}}",
                ],
                "files": {"train.py": f"login(api_key={self.word()!r})"},
                "env": self.named() | {"CONFIG": json.dumps({"password": self.word()})},
                "args": self.named() | {"nested": self.named()},
                "dataset": {"source": f"https://data.invalid/rows.json?X-Amz-Signature={self.word()}"},
            },
            "matrix": {"env.PIP_INDEX_URL": [self.address(), self.address()], "env.X": [self()], "label": [group]},
            "podTemplate": {"spec": {"containers": [container]}},
            "decision": {"profile": "never"},
        }

    def trainer(self, launch):
        """The baseline trains. The candidate dies, quoting a few secrets and one that nobody gave us."""
        quoted = self.luck.sample(self.values, 3)
        if launch.variant.name == launch.spec.variants[0].name:
            return {"arguments": {"run_name": quoted[0], "more": [quoted[1]]}, "packages": {"tiktoken": "0.6.0"}}
        if not hasattr(self, "own"):
            self.own = self.word()
            self.values.pop()
        write = self.luck.choice([repr, json.dumps, lambda text: " ".join(text.split()), lambda text: quote(text, "")])
        said = " and ".join(map(write, quoted))
        return (
            f"Traceback (most recent call last):\n  File 'x.py', line 1\nValueError: token={self.own} refused {said}\n"
        )

    def assert_absent(self, results, *texts):
        stored = [path.read_text() for path in results.rglob("*") if path.is_file() and path.suffix != ".log"]
        assert len(stored) > 4
        for text in (*stored, *map(str, texts)):
            for half in self.halves:
                assert half not in text, text[max(0, text.find(half) - 200) : text.find(half) + 50]
        for run in store.runs(results):
            assert len(matrix.expand(run.benchmark().spec)) == len(matrix.expand(self.given)), "a cell was lost"
            assert run.result() and len(run.trials()) == len(list(run.trial_folder.glob("*.json")))

    def file(self, folder):
        spec = self.spec()
        with redaction.separately():
            self.given = files.validate({"spec": spec}).spec
        (folder / "in.json").write_text(json.dumps({"spec": spec}))
        return folder / "in.json"


@pytest.fixture(params=range(4))
def planted(request, monkeypatch):
    monkeypatch.setattr(waiting_line, "POLL_SECONDS", 0)
    planted = Planted(request.param)
    planted.backend = FakeBackend(monkeypatch, planted.trainer)
    return planted


def test_no_secret_leaves_by_the_command_line(planted, tmp_path, monkeypatch):
    monkeypatch.setenv("INHERITED_TOKEN", planted())
    flags = [f"--set=env.BY_FLAG={json.dumps(planted())}", "--set", f"args.db_password={planted.word()}"]
    flags += ["--prometheus-url", f"https://me:{planted.word()}@prometheus.invalid"]
    results = f"--results={tmp_path / 'results'}"
    outputs = [command("run", "-f", planted.file(tmp_path), *flags, results, "-o=markdown")]
    assert outputs[0].code == 1 and "refused" in outputs[0].stdout and "index.invalid" in outputs[0].stdout
    outputs += [command("run", "-f", tmp_path / "in.json", *flags, results, "--dry-run")]
    planted.assert_absent(tmp_path / "results", *outputs)


def test_no_secret_leaves_by_the_nightly_job(planted, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "pin", lambda image: f"registry.invalid/tuning@sha256:{image[-1] * 64}")
    spec = planted.spec() | {"variants": [{"name": "a", "image": "a"}]}
    planted.values = [value for value in planted.values if json.dumps(value)[1:-1] in json.dumps(spec)]
    with redaction.separately():
        planted.given = files.validate({"spec": spec}).spec
    (tmp_path / "in.json").write_text(json.dumps({"spec": spec}))
    results = tmp_path / "results"
    with Webhook() as chat:
        flags = "--baseline=a", "-f", tmp_path / "in.json", f"--results={results}"
        done = command("nightly", "b", *flags, "--webhook-url", f"{chat.url}/{planted.word()}")
    assert done.code == 1 and "PIP_INDEX_URL" in chat.messages[0]["text"]
    planted.assert_absent(results, done, chat.messages, list(Collector(results, list).collect()))


@pytest.mark.parametrize("wrong", [False, True])
def test_no_secret_leaves_by_the_operator(planted, tmp_path, monkeypatch, capsys, wrong):
    spec, sent = json.loads(planted.file(tmp_path).read_text())["spec"], []
    if wrong:
        spec["matrix"]["env.X"] *= 2  # the refusal quotes the value
    cluster = SimpleNamespace(namespace="n", patch=lambda *given: sent.append(given) or {}, list=lambda *_: [])
    cluster.create = cluster.patch
    monkeypatch.setattr(worker, "GuardedBackend", lambda *_, **__: planted.backend)
    monkeypatch.setattr(worker.log, "handlers", [logging.StreamHandler(SafeStream(sys.stderr))])
    metadata = {"name": "b", "uid": "1", "generation": 1, "creationTimestamp": "2027-01-01T00:00:00Z"}
    with Webhook() as chat:
        settings = worker.Settings(tmp_path / "results", SimpleNamespace(check=lambda _: None), webhook_url=chat.url)
        (working := worker.Worker(cluster, settings, {"metadata": metadata, "spec": spec})).work()
    texts = sent, chat.messages, capsys.readouterr(), list(Collector(tmp_path, lambda: [working.run]).collect())
    if wrong:
        assert "twice" in str(sent) and not any(half in str(texts) for half in planted.halves)
    else:
        assert len(chat.messages) == 1 and "Regression" in str(sent)
        planted.assert_absent(settings.results, *texts)
    assert redaction.masked(planted.values[0]) == planted.values[0], "it would blank another author's text"


def test_a_sweep_over_secrets_keeps_its_variations_apart(tmp_path, monkeypatch):
    planted = Planted(0)
    FakeBackend(monkeypatch, lambda _: {"metrics": {"train_samples_per_second": 5.0}})
    variations = f"--hub_token {planted.word()}|--hub_token {planted.word()}"
    flags = f"--base-cmd=train.py --db-pass {planted.word()}", "--repeat-times=1", f"--results={tmp_path}"
    done = command("sweep", *flags, "--variations", variations, "-o=json")
    names = [each["name"] for each in json.loads(done.stdout)["ranking"]["variations"]]
    assert done.code == 0 and names == ["--hub_token ***1", "--hub_token ***2"]
    planted.given = benchmark_of("a").spec
    planted.assert_absent(tmp_path, done)


def test_settings_are_stored_as_they_were_given():
    env = {
        "NCCL_DEBUG": "INFO",
        "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
        "HF_HOME": "/mnt/Cache/hf",
        "HF_ENDPOINT": "https://mirror.invalid/hub",
        "GOOGLE_APPLICATION_CREDENTIALS": "/var/run/key.json",
        "WANDB_MODE": "disabled",
        "BUCKET_BYTES": "1073741824",
        "ATTENTION": "fused-attention",
    }
    args = {"pad_token": "<pad>", "eos_token": "END_OF_TEXT", "metric_key": "train_loss", "use_auth_token": True}
    args |= {"fsdp_config": {"transformer_layer_cls_to_wrap": "Qwen2MoeSparseMoeBlock"}, "revision": "a1b2c3d4" * 5}
    packages = ["tiktoken==0.6.0", "keyring==25", "x @ git+ssh://git@github.com/a/b@main"]
    secret_key = {"secretKeyRef": {"name": "my-long-secret", "key": "password"}}
    pod = {
        "tolerations": [{"key": "nvidia.com/gpu"}],
        "containers": [{"env": [{"name": "A", "valueFrom": secret_key}]}],
    }
    script = (
        'tokenizer.pad_token = tokenizer.eos_token\nload(token=args.token, url=f"{base}/a?page={n}")\nEND_KEY = "#"'
    )
    document = files.validate(
        {
            "spec": {
                "variants": [{"name": "fused-attention", "image": "a", "packages": packages}],
                "workload": {"env": env, "args": args, "command": ["sh", "-c", "train --token $HF_TOKEN"]}
                | {"files": {"train.py": script}},
                "cluster": {"hubTokenSecret": "hub-token"},
                "podTemplate": {"spec": pod},
            }
        }
    ).document()
    assert redaction.redacted_document(document) == document
    assert redaction.redacted("pip install tiktoken==0.6.0; key: x") == "pip install tiktoken==0.6.0; key: x"


def test_a_secret_that_is_an_ordinary_word_damages_no_record(tmp_path, monkeypatch):
    FakeBackend(monkeypatch, lambda launch: {"step": 0.2 if launch.variant.name == "test" else 0.1})
    env = {"MODE": "regression", "WHAT": "step_time", "DB_PASSWORD": "test", "OUTCOME": "unchanged"}
    Path(file := tmp_path / "in.json").write_text(
        json.dumps(benchmark_of("a", "test", workload={"env": env}).document())
    )
    assert command("run", "-f", file, f"--results={tmp_path}").code == 1
    [run] = store.runs(tmp_path)
    assert set(run.benchmark().spec.workload.env.values()) == {"***"}
    [comparison] = run.result().comparisons
    assert (comparison.candidate, comparison.metrics["step_time"].verdict) == ("test", "regression")
    again = command("run", "-f", run.path / "benchmark.json", f"--results={tmp_path}")
    assert again.code == 2 and "MODE was blanked" in again.stderr, "it would measure another job"


@given(st.recursive(st.text() | st.integers() | st.none(), lambda inner: st.lists(inner) | st.dictionaries(
    st.sampled_from(["env", "args", "name", "value", "matrix", "command", "set", "TOKEN", 1]), inner), max_leaves=12
))  # fmt: skip
def test_any_document_can_be_remembered_and_masking_twice_changes_nothing(document):
    with redaction.separately():
        once = redaction.redacted_document({"spec": document} if isinstance(document, str) else {"spec": [document]})
        assert redaction.redacted_document(once) == once


def test_a_document_is_remembered_before_it_is_refused_for_its_size():
    document = {"env": {"A_TOKEN": "made-up-\ud800", "B": 10**5000}}
    for _ in range(3000):
        document = {"workload": [document]}
    redaction.remember(document)
    assert redaction.masked("got made-up-\ud800") == "got ***"
