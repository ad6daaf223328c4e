"""Workers for tftune and its peers, which take turns on the same cores."""

import json
import os
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

SAMPLE_SECONDS = 0.008


class WorkerError(Exception):
    """A worker refused a request, died, or gave a wrong result."""


@dataclass
class Side:
    """One library in a process of its own, which is stopped except while it answers."""

    name: str
    command: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                self.command, stdin=theirs.fileno(), env={**os.environ, **self.environment}
            )
        self._channel = ours.makefile("rw")

    def ask(self, request: Json) -> Json:
        self._process.send_signal(signal.SIGCONT)
        print(json.dumps(request), file=self._channel, flush=True)
        line = self._channel.readline()
        self._process.send_signal(signal.SIGSTOP)
        reply: Json = json.loads(line) if line else {"error": "the worker died"}
        if "error" in reply or "fault" in reply:
            raise WorkerError(f"{self.name}: {reply.get('error') or reply['fault']}")
        return reply

    def sample(self, config: Json) -> float:
        return float(self.ask({"sample": config, "seconds": SAMPLE_SECONDS})["ns"])

    def probe(self, index: int) -> float:
        return float(self.ask({"probe": index, "seconds": SAMPLE_SECONDS})["ns"])

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
