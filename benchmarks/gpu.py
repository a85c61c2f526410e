"""The module on a GPU, with random weights in Qwen3-8B's shape. Needs about 60 GB, and no download."""

import copy
import statistics
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, Qwen3Config

from riley.config import ModuleConfig, load_config
from riley.engines.vllm.router import Router
from riley.engines.vllm.worker import neuron_dtype
from riley.neurons import Neurons
from riley.prefix import SteeredReply, score_replies
from riley.state import state_vector
from riley.steered import SteeredModel
from riley.training.calibration import calibrate

QWEN3_8B = {"hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 36, "num_key_value_heads": 8}
BATCHES = (1, 32, 256)
RECIPE = load_config("qwen3-8b")


def random_replies(count: int) -> list[SteeredReply]:
    rng = np.random.default_rng(0)
    states = [state_vector({RECIPE.dials[row % 8].name: 1}, RECIPE.dials) for row in range(count)]
    tokens = rng.integers(150_000, size=(count, 150 + 48)).tolist()
    return [SteeredReply(tuple(row[:150]), state, row[150:]) for row, state in zip(tokens, states, strict=True)]


def random_module(model: SteeredModel) -> Neurons:
    """Its term is about a third of the residual's norm."""
    layers = calibrate(model, RECIPE.module.layer_numbers(36), random_replies(2))
    shape = {"model_type": "qwen3", "hidden_size": 4096, "num_hidden_layers": 36}
    settings = RECIPE.module.model_dump(include={"neurons", "cap"})
    config = ModuleConfig(base_model=RECIPE.base, layers=tuple(layers), dials=RECIPE.dials, **shape, **settings)
    neurons = Neurons.untrained(config, seed=0)
    for layer in layers:
        torch.nn.init.normal_(neurons.at(layer.number).banks, std=0.1 * layer.residual_norm / 64)
    return neurons.requires_grad_(False).cuda()


def compare_precisions(base: Any, neurons: Neurons, served: Neurons) -> None:
    """Leaves the base in bf16."""

    def scores() -> list[Tensor]:
        model = SteeredModel(base)
        return [torch.cat(score_replies(model, module, random_replies(16))) for module in (neurons, None, served)]

    exact = scores()
    for weight in base.parameters():  # not the buffers: a base loaded in bf16 keeps its rotary frequencies in fp32
        weight.data = weight.data.bfloat16()
    rounded = scores()
    print("mean gap in log-probability")
    print(f"  steered, bf16 against fp32    {(rounded[0] - exact[0]).abs().mean():.4f}")
    print(f"  the same with bf16 neurons    {(rounded[2] - exact[0]).abs().mean():.4f}")
    print(f"  unsteered, bf16 against fp32  {(rounded[1] - exact[1]).abs().mean():.4f}")
    print(f"  steered against unsteered     {(exact[0] - exact[1]).abs().mean():.4f}")


def captured(step: Callable[[], object]) -> torch.cuda.CUDAGraph:
    for _ in range(3):
        step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph


def microseconds(steps: list[Callable[[], object]]) -> list[float]:
    """Each step's median time on the device, run in turn."""
    times: list[list[float]] = [[] for _ in steps]
    for _ in range(60):
        for step, kept in zip(steps, times, strict=True):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            torch.cuda._sleep(1_000_000)  # lets the host run ahead, as it does under async scheduling
            start.record()
            step()
            end.record()
            end.synchronize()
            kept.append(1000 * start.elapsed_time(end))
    return [statistics.median(kept) for kept in times]


def decode_share(base: Any, neurons: Neurons, batch: int) -> None:
    """Against the base's matrix products alone, fused as in vLLM. No engine's decode step can be shorter."""
    blocks = [
        (
            torch.cat([layer.self_attn.q_proj.weight, layer.self_attn.k_proj.weight, layer.self_attn.v_proj.weight]),
            layer.self_attn.o_proj.weight,
            torch.cat([layer.mlp.gate_proj.weight, layer.mlp.up_proj.weight]),
            layer.mlp.down_proj.weight,
        )
        for layer in base.model.layers
    ]
    hidden, wide = (torch.randn(batch, size, device="cuda", dtype=torch.bfloat16) for size in (4096, 12288))
    positions, router = torch.full((batch,), 200, device="cuda"), Router(neurons.config, batch, hidden.device)
    requests = [SimpleNamespace(extra_args={"emotion": {"joy": (row + 1) / batch}}) for row in range(batch)]
    route = partial(router.route, np.stack([router.row(r, 150) for r in requests]), np.ones(batch, int), positions)

    def step(add: Callable[..., Tensor] | None) -> None:
        for number, (qkv, out, gate_up, down) in enumerate(blocks, 1):
            for weight in (qkv, out, gate_up):
                hidden @ weight.T
            output = wide @ down.T
            if add and str(number) in neurons.layers:
                add(neurons.at(number), hidden, router.states_TK[:batch], output)
        hidden @ base.lm_head.weight.T

    def add(layer: Any, hidden: Tensor, states: Tensor, output: Tensor) -> Tensor:
        return output + layer(hidden, states)

    torch.compiler.reset()
    plain, control, eager, compiled = (
        captured(partial(step, variant)) for variant in (None, None, add, torch.compile(add, dynamic=False))
    )
    steps = [
        plain.replay,
        control.replay,
        *(lambda graph=graph: (route(), graph.replay()) for graph in (eager, compiled)),
    ]
    floor, *others = microseconds(steps)
    names = ("control", "uncompiled", "compiled")
    added = (
        f"{name} {took - floor:+.0f} us ({took / floor - 1:+.1%})" for name, took in zip(names, others, strict=True)
    )
    print(f"  batch {batch:3}: products {floor:.0f} us; {', '.join(added)}")


@torch.no_grad()
def main() -> None:
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    torch.manual_seed(0)
    with torch.device("cuda"):
        base = AutoModelForCausalLM.from_config(Qwen3Config(**QWEN3_8B), dtype=torch.float32).eval()
    neurons = random_module(SteeredModel(base))
    served = copy.deepcopy(neurons).to(neuron_dtype(torch.bfloat16))
    compare_precisions(base, neurons, served)
    print("time that routing and the neurons add to a decode step, in CUDA graphs")
    for batch in BATCHES:
        decode_share(base, served, batch)


if __name__ == "__main__":
    main()
