"""The design's formula, computed the slow and obvious way, on transformers' own full-sequence forward pass."""

import torch

AGREE = 1e-3


def term(neurons, number, hidden, state):
    layer = neurons.at(number)
    if neurons.config.kind == "vectors":
        return sum(value * vector for value, vector in zip(state, layer.vectors, strict=False))
    gate, up = layer.gate_up.chunk(2)
    hidden = hidden.to(gate.dtype)
    activations = torch.nn.functional.silu(hidden @ gate.T) * (hidden @ up.T)
    added = activations @ sum(value * bank for value, bank in zip(state, layer.banks, strict=True))
    limit = neurons.config.cap * next(x.residual_norm for x in neurons.config.layers if x.number == number)
    return added * (limit / added.norm(dim=-1, keepdim=True).clamp(min=limit))


def logprobs(base, neurons, prompt, state, reply, boundary_shift=0, temperature=1):
    tokens = torch.tensor([[*prompt, *reply]], device=base.device)
    steered = (torch.arange(tokens.shape[1], device=base.device) >= len(prompt) - 1 + boundary_shift)[:, None]
    handles = []
    for number in (layer.number for layer in neurons.config.layers):
        layer, inputs = base.get_decoder().layers[number - 1], []

        def add(module, args, output, number=number, inputs=inputs):
            return output + (term(neurons, number, inputs.pop(), state) * steered).to(output.dtype)

        normalised = base.config.get_text_config().model_type in ("gemma2", "gemma3_text", "gemma4_text")
        handles += [
            layer.mlp.register_forward_pre_hook(lambda module, args, inputs=inputs: inputs.append(args[0])),
            (layer.post_feedforward_layernorm if normalised else layer.mlp).register_forward_hook(add),
        ]
    try:
        logits = base(input_ids=tokens, use_cache=False).logits[0, len(prompt) - 1 : -1]
    finally:
        for handle in handles:
            handle.remove()
    return (logits.float() / temperature).log_softmax(dim=-1).gather(1, tokens[0, len(prompt) :, None])[:, 0]


def gap(first, second):
    first, second = (torch.as_tensor(values).detach().cpu() for values in (first, second))
    assert first.shape == second.shape
    return (first - second).abs().max().item()


@torch.no_grad()
def assert_agrees(found, base, neurons, prompt, state, reply):
    """Agreement, in a case where moving the boundary either way would break it."""
    assert gap(found, logprobs(base, neurons, prompt, state, reply)) < AGREE
    if any(state):
        for shift in (-1, 1) if len(prompt) > 1 else (1,):
            assert gap(found, logprobs(base, neurons, prompt, state, reply, shift)) > AGREE
