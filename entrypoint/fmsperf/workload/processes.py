"""One training process for each GPU, on one node or many."""

from __future__ import annotations

import os
import socket

from fmsperf.channel import Failure
from fmsperf.protocol import Variable, Workload

Process = tuple[list[str], dict[str, str]]
"""A command line, and what it adds to the environment."""


class Group:
    """This node's part in a torch.distributed job."""

    def __init__(self, workload: Workload, on_gpus: bool) -> None:
        self.on_gpus = on_gpus
        self.local: int = max(1, workload["gpus"])
        self.nodes: int = workload["nodes"]
        self.size = self.local * self.nodes
        self.node, self.address, self.port = 0, "127.0.0.1", 0
        if self.nodes > 1:
            try:
                self.node = int(os.environ["PET_NODE_RANK"])
                self.address, self.port = os.environ["PET_MASTER_ADDR"], int(os.environ["PET_MASTER_PORT"])
            except KeyError as missing:
                raise Failure(f"The trial has {self.nodes} nodes, but its job did not set {missing}.") from None
        else:
            # Bound but not listening: torch can listen on it, and no other trial is given it meanwhile.
            self._reserved = socket.socket()
            self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._reserved.bind((self.address, 0))
            self.port = self._reserved.getsockname()[1]
        self.name = self.address if self.nodes > 1 else os.urandom(8).hex()
        """The same on all nodes of the trial, and in no other trial."""
        meeting = {"MASTER_ADDR": self.address, "MASTER_PORT": self.port}
        shape = {"NPROC_PER_NODE": self.local, "NNODES": self.nodes, "NODE_RANK": self.node}
        for_torchrun = {f"PET_{name}": value for name, value in {**meeting, **shape}.items()}
        unset = dict.fromkeys(("RANK", "WORLD_SIZE", "LOCAL_RANK"))
        self.variables = {**unset, **meeting, **for_torchrun, Variable.PROCESSES: self.size}

    def export(self) -> None:
        """Replaces the job's variables, which count pods, by defaults that suit torchrun and accelerate."""
        for name, value in self.variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = str(value)
        if self.size > 1:
            os.environ.setdefault("OMP_NUM_THREADS", "1")
            if not self.on_gpus:
                os.environ.setdefault("ACCELERATE_USE_CPU", "true")

    def one_for_each(self, command: list[str]) -> list[Process]:
        """What torchrun would start, without the seconds that it takes to import torch."""
        if self.size == 1:
            return [(command, {})]
        sizes = {"WORLD_SIZE": str(self.size), "LOCAL_WORLD_SIZE": str(self.local), "GROUP_RANK": str(self.node)}
        return [
            (command, {**sizes, "RANK": str(self.node * self.local + index), "LOCAL_RANK": str(index)})
            for index in range(self.local)
        ]
