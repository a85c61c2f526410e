"""Faster matrix products on x86 CPUs, through oneDNN's packed weights.

These are the private operators that torch.compile itself emits for frozen weights.
"""

import torch
from torch import Tensor, nn

PROJECTIONS = {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj", "lm_head"}
ENCODER_PROJECTIONS = {"query", "key", "value", "q", "k", "v", "o", "dense", "query_proj", "key_proj", "value_proj"}
TYPICAL_ROWS = 64


class PackedLinear(nn.Module):
    """A frozen `nn.Linear` for inference."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), TYPICAL_ROWS)
        self.bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")


def pack_weights(model: nn.Module, names: set[str] = PROJECTIONS) -> None:
    """Pack every plain projection that this processor can. Gradients no longer flow through the model."""
    if not torch.backends.mkldnn.is_available() or not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        return
    dtypes = [torch.float32, *([torch.bfloat16] if torch.ops.mkldnn._is_mkldnn_bf16_supported() else [])]
    # Parents only: holding every module would keep each old weight alive beside its packed copy.
    for parent in [module for module in model.modules() if any(module.children())]:
        for name in names:
            child = getattr(parent, name, None)
            if (
                type(child) is nn.Linear
                and type(child.weight) is nn.Parameter
                and child.weight.is_cpu
                and child.weight.dtype in dtypes
                and not (child._forward_hooks or child._forward_pre_hooks)
            ):
                setattr(parent, name, PackedLinear(child))
