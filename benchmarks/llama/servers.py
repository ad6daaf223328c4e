"""Starts a model's server on loopback, and talks to it."""

import contextlib
import http.client
import json
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import IO, Any

LOOPBACK = "127.0.0.1"


def ask(port: int, path: str, body: object = None) -> Any:
    with contextlib.closing(http.client.HTTPConnection(LOOPBACK, port)) as connection:
        connection.request(*(("GET", path) if body is None else ("POST", path, json.dumps(body))))
        response = connection.getresponse()
        if response.status != http.client.OK:
            raise ConnectionError(f"{path}: {response.read().decode()}")
        return json.load(response)


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as unused:
        return int(unused.getsockname()[1])


@contextlib.contextmanager
def serving(command: list[str], port: int, path: str, log: IO[str] | None = None) -> Iterator[None]:
    """The block starts once the server answers at the path."""
    with subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(ConnectionError):
                    ask(port, path)
                    break
                time.sleep(0.1)
            else:
                sys.exit(f"{shlex.join(command)} failed")
            yield
        finally:
            process.terminate()
