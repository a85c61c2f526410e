"""A real `riley serve` process on the loopback address."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import openai
from prometheus_client.parser import text_string_to_metric_families

API_KEY, SWAP_KEY = "client-key-1234", "swap-key-5678"
NAME = "dials"
CONFIG = "serve:\n  swap_timeout: 20\n  states:\n    bittersweet: {joy: 0.5, sadness: 0.7}\n"


@dataclass
class Server:
    url: str
    log: Path
    process: subprocess.Popen

    def client(self):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=API_KEY, max_retries=0)

    def request(self, method, path, key=API_KEY, headers=(), timeout=300, **options):
        authorization = {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.request(
            method, self.url + path, headers={**authorization, **dict(headers)}, timeout=timeout, **options
        )

    def metric(self, name):
        families = text_string_to_metric_families(self.request("GET", "/metrics", key=None).text)
        values = [sample.value for family in families for sample in family.samples if sample.name == name]
        assert values, f"no metric {name}"
        return sum(values)


def wait_until(condition, seconds=60, interval=0.05):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(interval)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def guarded(folder):
    """The flags that the server contract expects."""
    (folder / "serve.yaml").write_text(CONFIG)
    return ["--api-key", API_KEY, "--swap-key", SWAP_KEY, "--config", folder / "serve.yaml"]


def serving(folder, module, *flags, environment=()):
    command = [sys.executable, "-m", "riley", "serve", "--module", module, "--served-model-name", NAME, *flags]
    return running(folder, command, environment)


@contextmanager
def running(folder, command, environment):
    port = free_port()
    with (folder / "server.log").open("w") as log:
        process = subprocess.Popen(
            [str(part) for part in (*command, "--port", port)],
            stdout=log,
            stderr=log,
            env={**os.environ, **dict(environment)},
            start_new_session=True,
        )
    server = Server(f"http://127.0.0.1:{port}", folder / "server.log", process)

    def is_up():
        assert process.poll() is None, server.log.read_text()[-6000:]
        with suppress(httpx.TransportError):
            return server.request("GET", "/health", key=None).is_success

    try:
        wait_until(is_up, 900)
        yield server
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
