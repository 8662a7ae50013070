"""Trials of the stand-in trainer, started through the backend itself."""

import contextlib

from fms_perf import logs
from fms_perf.backends.kube.backend import KubeBackend
from fms_perf.backends.kube.client import connect
from fms_perf.backends.kube.resources import permissions
from fms_perf.plan.launch import Launch
from fms_perf.spec.benchmark import Spec
from fms_perf.trial import Slot
from tests.lab.cluster import RBAC, kubectl, wait_until
from tests.lab.controllers import created
from tests.lab.images import Images

# The stand-in's ranks do not wait for each other as real ones do, so these first meet at the address they are given.
MEETING = (
    "python",
    "-c",
    """
import os, socket, sys, time
port = int(os.environ["PET_MASTER_PORT"])
if os.environ["PET_NODE_RANK"] == "0":
    socket.create_server(("", port)).accept()
else:
    while os.system(f"nc {os.environ['PET_MASTER_ADDR']} {port} </dev/null 2>/dev/null"):
        time.sleep(0.2)
os.execvp("python", ["python", "/app/standin_trainer/train.py", *sys.argv[1:]])
""",
)


def rules(backend):
    """Just the permissions that the backend says it needs."""
    return [
        {"apiGroups": [resource.group], "resources": ["/".join(filter(None, [resource.plural, sub]))], "verbs": verbs}
        for resource, sub, verbs in permissions(backend)
    ]


@contextlib.contextmanager
def edit_aggregates():
    """Gives the role `edit` what OpenShift AI adds to it: Kubeflow's jobs, and reading but not creating runtimes."""
    reading = ["get", "list", "watch"]
    jobs = {"resources": ["pytorchjobs", "trainjobs"], "verbs": [*reading, "create", "delete", "patch", "update"]}
    runtimes = {"resources": ["trainingruntimes", "clustertrainingruntimes"], "verbs": reading}
    metadata = {"name": "training-edit", "labels": {f"{RBAC}/aggregate-to-edit": "true"}}
    granted = [rule | {"apiGroups": ["kubeflow.org", "trainer.kubeflow.org"]} for rule in (jobs, runtimes)]
    with created({"apiVersion": f"{RBAC}/v1", "kind": "ClusterRole", "metadata": metadata, "rules": granted}):
        wait_until(lambda: "trainjobs" in kubectl("get", "clusterrole/edit", "-o=json").stdout)
        yield


def script(code, **workload):
    return {"command": ["python", "-u", "-c", code], **workload}


class Trials(contextlib.AbstractContextManager):
    def __init__(self, namespace, image, kubeconfig=None, **options):
        self.namespace, self.image = namespace, image
        self.cluster = connect(kubeconfig or namespace.kubeconfig)
        self.backend = KubeBackend(self.cluster, benchmark="test", run="run-1", **options)

    def launch(self, *, launch=(), workload=(), image=None, **fields):
        workload = {"command": Images.standin_command, "dataset": {"rows": 2000}, **dict(workload)}
        variants = [{"name": "only", "image": image or self.image}]
        spec = Spec.model_validate({"variants": variants, "workload": workload, **fields})
        return Launch(Slot(variant="only"), spec, spec.variants[0], **{"steps": 10, **dict(launch)})

    def start(self, name="trial", **fields):
        return self.backend.start(name, self.launch(**fields), self.namespace.folder)

    def __exit__(self, *_):
        self.backend.close()


def reach(job, phase, message="", timeout=120):
    def reached():
        state = job.state()
        assert state.phase != "ended" or phase == "ended", state
        return state.phase == phase and message in state.message and state

    return wait_until(reached, timeout, f"{job.name} to be {phase} {message}")


def printed(job, text, node=0):
    wait_until(lambda: text in job.logs[node].read_text(), what=f"{text} in the log")


def measurement(job):
    state = reach(job, "ended")
    return logs.read(job.logs, exit_code=state.exit_code, outcome=state.outcome, message=state.message)


def leftovers(namespace):
    kinds = "pytorchjobs,jobs,pods,configmaps,services"
    items = namespace.get(kinds, "-l", "app.kubernetes.io/managed-by=fms-perf")
    return [f"{item['kind']}/{item['metadata']['name']}" for item in items]
