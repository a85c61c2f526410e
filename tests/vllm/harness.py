from riley.engines.vllm.engine import VllmEngine
from tests import tiny
from tests.oracle import Oracle

BLOCK = 32
OPTIONS = {"dtype": "float32", "enforce_eager": True, "block_size": BLOCK, "max_model_len": 256}
FLAGS = ["--engine", "vllm", "--dtype", "float32", "--enforce-eager", "--block-size", BLOCK, "--max-model-len", 1024]
# Set at all, the last lets several replicas share one NUMA node.
SPAWNED = {"VLLM_ENABLE_V1_MULTIPROCESSING": "1", "OMP_NUM_THREADS": "1", "VLLM_CPU_SIM_MULTI_NUMA": "0"}


_running = []


def start(module, **options):
    """A process holds one in-process vLLM at a time, so this stops the last."""
    stop()
    _running.append(VllmEngine(module, **{**OPTIONS, "disable_log_stats": False, **options}))
    return _running[0]


def stop():
    if _running:
        _running.pop().close()


def counter(engine, name):
    [value] = [metric.value for metric in engine.llm.get_metrics() if metric.name == f"vllm:{name}"]
    return value


def tiny_oracle(folder, model_type, **settings):
    """vLLM's attention has no heads smaller than 32."""
    shape = {"hidden_size": 128, "head_dim": 32, "intermediate_size": 128, "initializer_range": 0.07}
    if model_type in ("qwen2", "qwen2_moe"):  # vLLM has no window for only some of their layers
        shape |= {"use_sliding_window": False, "layer_types": None}
    return Oracle(tiny.save(folder, model_type, **shape, **settings)[1])
