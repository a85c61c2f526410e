import torch
from transformers import AutoModelForCausalLM, Qwen3Config

from riley.config import load_config
from riley.neurons import Neurons
from riley.steered import SteeredModel
from tests import reference, tiny

CONFIG = tiny.module_config(tiny.make_base().config)


def inputs(emotions):
    hidden = torch.randn(len(emotions), 64, generator=torch.Generator().manual_seed(0))
    return hidden, torch.tensor([tiny.vector(emotion) for emotion in emotions])


def test_qwen3_8b_has_the_papers_parameter_count():
    config = Qwen3Config(
        hidden_size=4096, num_hidden_layers=36, intermediate_size=12288, num_key_value_heads=8, vocab_size=151936
    )
    shape = load_config("qwen3-8b").module
    with torch.device("meta"):
        base = SteeredModel(AutoModelForCausalLM.from_config(config)).network
        neurons = Neurons(tiny.module_config(config, shape.layer_numbers(36), neurons=shape.neurons))

    assert list(neurons.layers) == ["4", "8", "12", "16", "20", "24", "28", "32"]
    assert sum(weight.numel() for weight in base.parameters()) == 8_190_735_360
    assert sum(w.numel() for w in [*base.parameters(), *neurons.parameters()] if w.requires_grad) == 6_291_456


def test_each_token_gets_its_own_states_matrix():
    neurons = tiny.random_neurons(CONFIG)
    hidden, states = inputs(["joy=0.1", "sadness=1,calm=0.4", "", "pride=0.3"])
    expected = torch.stack([reference.term(neurons, 2, h, s) for h, s in zip(hidden, states, strict=True)])
    torch.testing.assert_close(neurons.at(2)(hidden, states), expected)


def test_the_dial_is_linear_up_to_the_cap_and_flat_beyond():
    layer = tiny.random_neurons(CONFIG, scale=3).at(2)
    hidden = inputs(["joy"])[0].expand(4, -1)
    norms = layer(hidden, inputs(["joy=0.001", "joy=0.002", "joy=0.5", "joy=1"])[1]).norm(dim=-1)
    torch.testing.assert_close(norms[1], 2 * norms[0])
    torch.testing.assert_close(norms[2:], torch.tensor([4.0, 4.0]))


def test_training_starts_at_the_base_with_a_finite_gradient():
    layer = Neurons.untrained(CONFIG, seed=0).at(2)
    term = layer(*inputs(["joy=1", ""]))
    term.sum().backward()
    assert not term.any()
    assert layer.banks.grad.any()
    assert all(weight.grad.isfinite().all() for weight in layer.parameters())
