"""A stand-in for the Training Operator 1.9.3, with the habits that can hurt a client.

Like the real one, it has no timer for the deadline, deletes every pod at a limit, and writes no status while a pod is
refused. It knows no elastic policy, gang scheduling, TTL or `ExitCode` restarts.
"""

import copy
import json
import queue
import sys
import threading
import time
import traceback
from datetime import UTC, datetime

import requests

LABEL = "training.kubeflow.org/"
PORT = 23456
INIT_IMAGE = "localhost:5000/busybox:1"


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def holds(status, kind):
    return any(c["type"] == kind and c["status"] == "True" for c in status.get("conditions", []))


def set_condition(status, kind, message, value="True", reason=None):
    conditions = status.setdefault("conditions", [])
    new = {"type": kind, "status": value, "reason": f"PyTorchJob{reason or kind}", "message": message}
    if not any(new.items() <= old.items() for old in conditions):
        conditions[:] = [old for old in conditions if old["type"] != kind]
        conditions.append({**new, "lastUpdateTime": now(), "lastTransitionTime": now()})


def finish(status, kind, message):
    for condition in status.get("conditions", []):
        if condition["type"] == "Running":
            condition["status"] = "False"
    set_condition(status, kind, message)
    status["completionTime"] = now()


def phase(pod):
    reported = pod["status"]["phase"]
    return "Failed" if reported == "Running" and "deletionTimestamp" in pod["metadata"] else reported


def replica(job, role, index):
    """The pod and the headless Service of one replica."""
    name, specs = job["metadata"]["name"], job["spec"]["pytorchReplicaSpecs"]
    labels = {
        f"{LABEL}job-name": name,
        f"{LABEL}operator-name": "pytorchjob-controller",
        f"{LABEL}replica-type": role.lower(),
        f"{LABEL}replica-index": str(index),
    }
    owner = {**reference(job), "controller": True, "blockOwnerDeletion": True}
    metadata = {"name": f"{name}-{role.lower()}-{index}", "ownerReferences": [owner], "labels": labels}
    ports = [{"name": "pytorchjob-port", "port": PORT}]
    service = {
        "kind": "Service",
        "metadata": metadata,
        "spec": {"clusterIP": "None", "selector": labels, "ports": ports},
    }

    template = copy.deepcopy(specs[role]["template"])
    own, spec = template.get("metadata", {}), template["spec"]
    labels = own.get("labels", {}) | labels | ({f"{LABEL}job-role": "master"} if role == "Master" else {})
    spec["restartPolicy"] = specs[role].get("restartPolicy", "OnFailure")
    nodes, each = sum(s.get("replicas", 1) for s in specs.values()), job["spec"].get("nprocPerNode", "auto")
    env = {"PYTHONUNBUFFERED": 1, "PET_NPROC_PER_NODE": each, "PET_NNODES": nodes}
    if "Master" in specs:
        master, rank = f"{name}-master-0", index + (role == "Worker")
        env |= {"MASTER_ADDR": master, "PET_MASTER_ADDR": master, "MASTER_PORT": PORT, "PET_MASTER_PORT": PORT}
        env |= {"RANK": rank, "PET_NODE_RANK": rank, "WORLD_SIZE": nodes * (int(each) if each.isdigit() else 1)}
        if role == "Worker":
            script = f"for try in $(seq 100); do nslookup {master} && exit; sleep 2; done; exit 1"
            resources = {"requests": {"cpu": "50m", "memory": "10Mi"}, "limits": {"cpu": "100m", "memory": "20Mi"}}
            init = {"name": "init-pytorch", "image": INIT_IMAGE, "command": ["sh", "-c", script]}
            spec.setdefault("initContainers", []).append({**init, "resources": resources})
    for container in spec["containers"]:
        container.setdefault("env", []).extend({"name": key, "value": str(value)} for key, value in env.items())
    return {"kind": "Pod", "metadata": own | metadata | {"labels": labels}, "spec": spec}, service


def reference(job):
    return {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", **{k: job["metadata"][k] for k in ("name", "uid")}}


def past_limit(job, status, pods):
    policy = job["spec"].get("runPolicy", {})
    restarts = sum(c["restartCount"] for pod in pods for c in pod["status"].get("containerStatuses", []))
    limit = policy.get("backoffLimit")
    if limit is not None and (restarts >= max(1, limit) or (limit == 0 and "Failed" in map(phase, pods))):
        return "it has reached the specified backoff limit"
    if "activeDeadlineSeconds" in policy and "startTime" in status:
        age = time.time() - datetime.fromisoformat(status["startTime"]).timestamp()
        if age >= policy["activeDeadlineSeconds"]:
            return "it was active longer than specified deadline"
    return None


class Controller:
    def __init__(self, server, token, ca):
        self.server, self.headers, self.ca = server, {"Authorization": f"Bearer {token}"}, ca
        self.session = requests.Session()
        self.changed = queue.Queue()
        self.pending = set()

    def call(self, method, path, **options):
        # A server that has just restarted can sit on a request for a minute. A quiet watch is simply opened again.
        options = {"headers": self.headers, "verify": self.ca, "timeout": 15, **options}
        return self.session.request(method, self.server + path, **options)

    def notice(self, key):
        if key not in self.pending:
            self.pending.add(key)
            self.changed.put(key)

    def watch(self, path, job_name):
        while True:
            try:
                # From version 0, as real controllers start: "most recent" can wait for a quiet cache without end.
                with self.call("GET", path, params={"watch": 1, "resourceVersion": 0}, stream=True) as events:
                    events.raise_for_status()
                    for line in events.iter_lines(chunk_size=None):
                        metadata = json.loads(line)["object"]["metadata"]
                        self.notice((metadata["namespace"], job_name(metadata)))
            except requests.RequestException, KeyError:
                time.sleep(0.3)

    def run(self):
        for watch in (
            ("/apis/kubeflow.org/v1/pytorchjobs", lambda metadata: metadata["name"]),
            (f"/api/v1/pods?labelSelector={LABEL}job-name", lambda metadata: metadata["labels"][f"{LABEL}job-name"]),
        ):
            threading.Thread(target=self.watch, args=watch, daemon=True).start()
        while True:
            self.pending.discard(key := self.changed.get())
            try:
                self.reconcile(*key)
            except Exception:
                traceback.print_exc()
                threading.Timer(1, self.notice, [key]).start()

    def create(self, job, core, child):
        answer = self.call("POST", f"{core}/{child['kind'].lower()}s", json={"apiVersion": "v1", **child})
        if not answer.ok and answer.status_code != 409:
            event = {
                "metadata": {"generateName": job["metadata"]["name"] + "."},
                "involvedObject": {**reference(job), "namespace": job["metadata"]["namespace"]},
                "type": "Warning",
                "reason": f"FailedCreate{child['kind']}",
                "message": f"Error creating: {answer.json()['message']}",
                "lastTimestamp": now(),
            }
            self.call("POST", f"{core}/events", json=event)
            answer.raise_for_status()

    def delete(self, core, pods):
        for pod in pods:
            for kind in "pods", "services":
                self.call("DELETE", f"{core}/{kind}/{pod['metadata']['name']}")

    def reconcile(self, namespace, name):
        core, path = (
            f"/api/v1/namespaces/{namespace}",
            f"/apis/kubeflow.org/v1/namespaces/{namespace}/pytorchjobs/{name}",
        )
        answer = self.call("GET", path)
        if answer.status_code != 404:
            answer.raise_for_status()
        if answer.status_code == 404 or "deletionTimestamp" in (job := answer.json())["metadata"]:
            return
        listed = self.call("GET", f"{core}/pods", params={"labelSelector": f"{LABEL}job-name={name}"}).json()["items"]
        pods = [p for p in listed if any(o["uid"] == job["metadata"]["uid"] for o in p["metadata"]["ownerReferences"])]
        status = copy.deepcopy(job.get("status", {"replicaStatuses": {}}))
        set_condition(status, "Created", f"PyTorchJob {name} is created.")
        policy = job["spec"].get("runPolicy", {})
        if holds(status, "Succeeded") or holds(status, "Failed"):
            clean = policy.get("cleanPodPolicy", "None")
            live = [pod for pod in pods if pod["status"]["phase"] in ("Running", "Pending")]
            self.delete(core, {"All": pods, "Running": live}.get(clean, []))
        elif policy.get("suspend"):
            self.delete(core, pods)
            if holds(status, "Running"):
                set_condition(status, "Running", f"PyTorchJob {name} is suspended.", "False", "Suspended")
            set_condition(status, "Suspended", f"PyTorchJob {name} is suspended.")
        else:
            if holds(status, "Suspended"):
                set_condition(status, "Suspended", f"PyTorchJob {name} is resumed.", "False", "Resumed")
                status["startTime"] = now()
            if reason := past_limit(job, status, pods):
                self.delete(core, pods)
                finish(status, "Failed", f"Job {name} has failed because {reason}")
            else:
                self.advance(job, core, status, {pod["metadata"]["name"]: phase(pod) for pod in pods})
        if status != job.get("status"):
            self.call("PUT", f"{path}/status", json={**job, "status": status}).raise_for_status()

    def advance(self, job, core, status, phases):
        name, specs = job["metadata"]["name"], job["spec"]["pytorchReplicaSpecs"]
        status.setdefault("startTime", now())
        for role, spec in sorted(specs.items()):
            seen = []
            for index in range(spec.get("replicas", 1)):
                pod, service = replica(job, role, index)
                seen.append(phases.get(pod["metadata"]["name"]))
                if seen[-1] is None:
                    self.create(job, core, pod)
                if seen[-1] in (None, "Pending"):
                    self.create(job, core, service)
            counts = {
                "active": seen.count("Running"),
                "succeeded": seen.count("Succeeded"),
                "failed": seen.count("Failed"),
            }
            status["replicaStatuses"][role] = {key: count for key, count in counts.items() if count}
            leads = role == min(specs)
            if "completionTime" in status:
                continue
            if leads and counts["active"]:
                set_condition(status, "Running", f"PyTorchJob {name} is running.")
            if leads and counts["succeeded"] == len(seen):
                finish(status, "Succeeded", f"PyTorchJob {name} is successfully completed.")
            elif counts["failed"]:
                finish(
                    status,
                    "Failed",
                    f"PyTorchJob {name} is failed because {counts['failed']} {role} replica(s) failed.",
                )


if __name__ == "__main__":
    Controller(*sys.argv[1:]).run()
