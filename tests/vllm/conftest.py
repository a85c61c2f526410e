"""These tests run a real vLLM on the CPU, in the environment that install.sh builds."""

import os

import pytest

from riley.checkpoint import find_module
from tests.oracle import Oracle
from tests.vllm import harness

os.environ.update(
    VLLM_NO_USAGE_STATS="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    VLLM_CPU_OMP_THREADS_BIND="nobind",
    VLLM_CPU_KVCACHE_SPACE="1",
    # In this process, where a test can preempt a request at the step that it chooses. Servers spawn workers.
    VLLM_ENABLE_V1_MULTIPROCESSING="0",
)


@pytest.fixture(scope="module", autouse=True)
def _stop_vllm():
    yield
    harness.stop()


@pytest.fixture(scope="session")
def oracle():
    return Oracle(find_module("smollm2-135m"))
