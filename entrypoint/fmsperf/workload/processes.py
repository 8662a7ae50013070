"""One training process for each GPU, on one node or many."""

from __future__ import annotations

import functools
import os
import socket
from typing import Any

from fmsperf.channel import Failure, read_settings
from fmsperf.protocol import Variable, Workload

Process = tuple[list[str], dict[str, str]]
"""A command line, and what it adds to the environment."""
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_DEFAULT_PORT = 29500
"""Of torch, and so of every launcher."""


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
        """Replaces the job's variables, which count pods, by defaults that suit the launchers."""
        for name, value in self.variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = str(value)
        os.environ[Variable.MEETING] = f"{self.address} {self.port} {self.node}"
        if self.size > 1:
            os.environ.setdefault("OMP_NUM_THREADS", "1")
            if not self.on_gpus:
                os.environ.setdefault("ACCELERATE_USE_CPU", "true")
                os.environ.setdefault("LOCAL_SIZE", str(self.local))  # DeepSpeed counts so many devices.

    def one_for_each(self, command: list[str]) -> list[Process]:
        """What torchrun would start, without the seconds that it takes to import torch."""
        if self.size == 1:
            return [(command, {})]
        sizes = {"WORLD_SIZE": str(self.size), "LOCAL_WORLD_SIZE": str(self.local), "GROUP_RANK": str(self.node)}
        return [
            (command, {**sizes, "RANK": str(self.node * self.local + index), "LOCAL_RANK": str(index)})
            for index in range(self.local)
        ]


def launch_within_the_trial(module: Any) -> None:
    """torchrun and accelerate meet at the trial's first node, whatever address or store their options name."""
    launch = module.launch_agent

    @functools.wraps(launch)
    def launched(config: Any, *args: Any, **kwargs: Any) -> Any:
        address, port, node = os.environ[Variable.MEETING].split()
        nodes = read_settings().workload["nodes"] if config.max_nodes > 1 else 1
        config.min_nodes = config.max_nodes = nodes
        config.rdzv_backend, config.rdzv_endpoint = "static", f"{address if nodes > 1 else _LOOPBACK[0]}:{port}"
        config.rdzv_configs["rank"] = int(node) if nodes > 1 else 0
        return launch(config, *args, **kwargs)

    module.launch_agent = launched


def meet_within_the_trial(module: Any) -> None:
    """So do ranks that were started in another way. They keep their port unless it may be someone else's too."""
    create = module._create_c10d_store

    def created(host: str, port: int, *args: Any, **kwargs: Any) -> Any:
        address, own_port, _ = os.environ[Variable.MEETING].split()
        has_an_agent = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        is_shared = port == _DEFAULT_PORT or Variable.TURN in os.environ
        if is_shared or (has_an_agent and host not in _LOOPBACK):
            port = int(own_port)
            os.environ["MASTER_PORT"] = own_port  # Libraries name their shared memory after it.
        if host not in _LOOPBACK:
            host = os.environ["MASTER_ADDR"] = address
        return create(host, port, *args, **kwargs)

    module._create_c10d_store = created
