"""The plugin's routing and layers, which need no vLLM: here they run on any device, and in CUDA graphs."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from riley.engines.vllm.layers import add_neurons
from riley.engines.vllm.router import Router
from tests import reference, tiny

TOKENS = 8
# Each request is its emotion, its prompt's length, and its positions in this step.
STEPS = [
    [("joy=1", 3, [0, 1, 2, 3]), (None, 2, [5]), ("calm=0.5", 9, [7, 8, 9])],
    [("sadness=0.3", 4, [6]), ("joy=1", 3, [4])],
    [(None, 1, [0, 1, 2])],
    [("pride=1,anxiety=0.2", 1, [0])],
]


def route(router, step):
    """Returns the state that each token should get, padding included."""
    rows = np.stack([router.row(SimpleNamespace(extra_args={"emotion": e}), length) for e, length, _ in step])
    positions = torch.tensor([p for *_, own in step for p in own], pin_memory=router.states_TK.is_cuda)
    router.route(
        rows, np.array([len(own) for *_, own in step]), positions.to(router.states_TK.device, non_blocking=True)
    )
    states = [tiny.vector(e if p >= length - 1 else None) for e, length, own in step for p in own]
    return states + [tiny.vector(None)] * (TOKENS - len(states))


def test_each_token_gets_its_requests_state_from_the_last_prompt_position(device):
    router = Router(tiny.module_config(tiny.make_base().config), TOKENS, device)
    address = router.states_TK.data_ptr()
    for step in STEPS:
        expected = torch.tensor(route(router, step))
        assert router.states_TK[:TOKENS].cpu().equal(expected)
    assert router.states_TK.data_ptr() == address


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("compiled", [False, True])
@torch.no_grad()
def test_a_cuda_graph_follows_new_states_and_weights_without_a_host_sync(compiled):
    base = tiny.make_base().cuda()
    neurons = tiny.random_neurons(tiny.module_config(base.config)).cuda()
    mlp, hidden = base.model.layers[1].mlp, torch.randn(TOKENS, 64, device="cuda")
    plain, router = mlp(hidden), Router(neurons.config, TOKENS, hidden.device)
    add_neurons(base, neurons, router.states_TK)
    forward = torch.compile(lambda x: mlp(x), fullgraph=True) if compiled else mlp
    forward(hidden)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = forward(hidden)

    for seed, step in enumerate(STEPS):
        neurons.load_state_dict(tiny.random_neurons(neurons.config, seed).state_dict())
        torch.cuda.set_sync_debug_mode("error")
        try:
            states = route(router, step)
            graph.replay()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        terms = torch.stack([reference.term(neurons, 2, h, state) for h, state in zip(hidden, states, strict=True)])
        torch.testing.assert_close(output, plain + terms, atol=1e-4, rtol=1e-4)
