"""One layer of attention in cuDNN, on the layout that a projection leaves."""

import torch
from torch.nn import attention, functional

from ..operators import INPUTS, Attention
from .pytorch_operator import Copies


class Single(Copies):
    def __init__(self, op: Attention) -> None:
        inputs = [
            torch.randn(op.input_shape, device="cuda", dtype=torch.float16) for _ in range(INPUTS)
        ]

        def run() -> None:
            with attention.sdpa_kernel(attention.SDPBackend.CUDNN_ATTENTION):
                for projected in inputs:
                    functional.scaled_dot_product_attention(*projected.permute(2, 0, 3, 1, 4))

        super().__init__(run)
