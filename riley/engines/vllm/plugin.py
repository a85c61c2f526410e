"""The entry point that vLLM calls in each of its processes."""

import os

# Set by Riley before it starts vLLM, whose processes inherit it.
SWITCH = "RILEY_VLLM_PLUGIN"


def register() -> None:
    if os.environ.get(SWITCH) == "1":
        from riley.engines.vllm.seams import install

        install()
