"""Small random models and modules that need no download."""

import string

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, PreTrainedTokenizerFast

from riley.checkpoint import save_module
from riley.config import ModuleConfig, SteeredLayer, load_config
from riley.neurons import Neurons
from riley.state import parse_state, state_vector

DIALS = load_config().dials
WINDOW = 12
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{{ opening }}{% endif %}"
)
SHAPE = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 5,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": 264,
    "max_position_embeddings": 1024,
    "initializer_range": 0.1,
    "eos_token_id": 0,
    "pad_token_id": 0,
    "bos_token_id": None,
}
SLIDING = {
    "sliding_window": WINDOW,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "sliding_attention", "full_attention"],
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
ARCHITECTURES = {
    "llama": {},
    "qwen2": {"use_sliding_window": True, **SLIDING},
    "qwen2_moe": {"use_sliding_window": True, "shared_expert_intermediate_size": 32, **SLIDING, **EXPERTS},
    "qwen3": {},
    "qwen3_moe": {"use_sliding_window": True, "sliding_window": WINDOW, **EXPERTS},
    "mistral": {"sliding_window": WINDOW},
    "ministral": SLIDING,
    "ministral3": {"sliding_window": WINDOW},
    "mixtral": {"sliding_window": WINDOW, "num_local_experts": 4},
    "gemma": {},
    "gemma2": {"attn_logit_softcapping": 0.2, "final_logit_softcapping": 3.0, **SLIDING},
    "gemma3_text": SLIDING,
    "gemma4_text": {
        "global_head_dim": 32,
        "vocab_size_per_layer_input": 264,
        "hidden_size_per_layer_input": 8,
        "num_kv_shared_layers": 2,
        "enable_moe_block": True,
        "num_experts": 4,
        "top_k_experts": 2,
        "moe_intermediate_size": 32,
        **SLIDING,
    },
}


def make_tokenizer():
    """One token per byte, so that other scripts take several tokens a character."""
    pieces = ["<|eos|>", "<|start|>", "<|end|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(pieces[:3])
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|eos|>", chat_template=TEMPLATE)


def make_base(model_type="llama", seed=0, **settings):
    config = AutoConfig.for_model(model_type, **{**SHAPE, **ARCHITECTURES.get(model_type, {}), **settings})
    torch.manual_seed(seed)
    attention = "eager" if model_type == "gemma2" else "sdpa"  # SDPA has no soft cap
    return AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


def module_config(base_config, layers=(2, 4), residual_norm=8.0, **settings):
    text = base_config.get_text_config()
    fields = {
        "base_model": "unused",
        "model_type": text.model_type,
        "hidden_size": text.hidden_size,
        "num_hidden_layers": text.num_hidden_layers,
        "layers": [SteeredLayer(number=number, input_norm=8.0, residual_norm=residual_norm) for number in layers],
        "neurons": 16,
        "cap": 0.5,
        "dials": DIALS,
    }
    return ModuleConfig(**{**fields, **settings})


def random_neurons(config, seed=0, scale=0.15):
    neurons = Neurons.untrained(config, seed)
    generator = torch.Generator().manual_seed(seed + 1)
    for layer in config.layers:
        torch.nn.init.normal_(neurons.at(layer.number).banks, std=scale, generator=generator)
    return neurons


def random_vectors(config):
    module = Neurons(ModuleConfig(**{**dict(config), "kind": "vectors", "neurons": None, "cap": None}))
    for vectors in module.parameters():
        torch.nn.init.normal_(vectors, std=0.3, generator=torch.Generator().manual_seed(0))
    return module


def save(folder, model_type="llama", dials=DIALS, **settings):
    """A base and a module for it, in two subfolders. Returns the base and the module's folder."""
    base = make_base(model_type, **settings)
    base.save_pretrained(folder / "base")
    make_tokenizer().save_pretrained(folder / "base")
    save_module(
        random_neurons(module_config(base.config, base_model=str(folder / "base"), dials=dials)), folder / "module"
    )
    return base, folder / "module"


def save_encoder(folder, **settings):
    """A small random BERT that reads a character at a time."""
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *string.printable]
    backend = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, [], unk_token="[UNK]"))
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="[PAD]", model_max_length=512).save_pretrained(folder)
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    AutoModel.from_config(AutoConfig.for_model("bert", vocab_size=len(pieces), **shape, **settings)).save_pretrained(
        folder
    )
    return folder


def vector(emotion):
    return state_vector(parse_state(emotion, DIALS), DIALS)
