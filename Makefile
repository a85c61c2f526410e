PYTHON ?= python3
BIN := .venv/bin
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: setup demo test test-vllm test-deepspeed pipeline bench lint format

setup: .venv/dev-installed

demo: .venv/installed
	@$(BIN)/riley demo

test: lint
	$(BIN)/pytest

# The CPU wheel runs everything; the official release then runs what depends on its runner.
test-vllm: .venv-vllm/installed
	.venv-vllm/bin/pytest tests/vllm
	PYTHONPATH=$(CURDIR)/.venv-vllm/official .venv-vllm/bin/pytest tests/vllm -m v2
	PYTHONPATH=$(CURDIR)/.venv-vllm/official:$(CURDIR)/.venv-vllm/training .venv-vllm/bin/pytest tests/vllm/training.py

test-deepspeed: .venv/deepspeed/installed
	PYTHONPATH=$(CURDIR)/.venv/deepspeed PATH=$(CURDIR)/.venv/deepspeed/bin:$$PATH $(BIN)/pytest tests/on_deepspeed.py

pipeline: setup
	$(BIN)/riley run --config quick --out runs/quick

bench: setup .venv-vllm/installed .venv/peers/installed
	$(BIN)/python -m benchmarks.generation --dtype bfloat16
	$(BIN)/python -m benchmarks.grpo
	$(BIN)/python -m benchmarks.sft
	PYTHONPATH=$(CURDIR)/.venv/peers $(BIN)/python -m benchmarks.extraction
	$(BIN)/python -m benchmarks.commands
	VLLM_ENABLE_V1_MULTIPROCESSING=0 VLLM_CPU_KVCACHE_SPACE=1 VLLM_CPU_OMP_THREADS_BIND=nobind OMP_NUM_THREADS=1 \
		.venv-vllm/bin/python -m benchmarks.serving --dtype bfloat16 --block-size 32

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/dev-installed: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	@touch $@

# Apart, since every trainer would import it.
.venv/deepspeed/installed: .venv/dev-installed
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps --upgrade --target $(@D) \
		deepspeed einops hjson msgpack ninja py-cpuinfo
	@touch $@

# Without their own pins, which would bring older releases of what Riley runs on.
.venv/peers/installed: .venv/dev-installed
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(@D) repeng==0.4.0 gguf steering-vectors==0.12.2
	@touch $@

.venv-vllm/installed: pyproject.toml tests/vllm/install.sh tests/vllm/constraints.txt tests/vllm/interpreted_triton.py
	PYTHON=$(PYTHON) tests/vllm/install.sh .venv-vllm
	@touch $@
