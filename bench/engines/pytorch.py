"""PyTorch's fastest paths, replayed as CUDA graphs."""

import contextlib
import operator
import os
import warnings
from collections.abc import Callable
from typing import Any

os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # the cases are compiled side by side

import torch
import torch._inductor.config
from torch.fx.experimental.optimization import fuse as fold_batch_norms

from .. import zoo
from ..cases import Case, fill_batch
from . import time_queued

TYPES = {"fp32": torch.float32, "fp16": torch.float16}

warnings.simplefilter("ignore")
torch.set_grad_enabled(False)
torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = False
torch.backends.cuda.matmul.allow_tf32 = False
torch._inductor.config.freezing = True
torch._dynamo.config.recompile_limit = 256  # one process compiles a class for several cases
torch._dynamo.config.fail_on_recompile_limit_hit = True


class Replay:
    """A function captured as a CUDA graph."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function  # owns the memory that the graph reads
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(3):
                function()
        torch.cuda.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream):
            self._result = function()

    def result(self) -> Any:
        self._graph.replay()
        return self._result.float().cpu().numpy()

    def time(self) -> float:
        return time_queued(self._graph.replay, torch.cuda.synchronize)


def _is_relu(node: Any, modules: dict[str, Any]) -> bool:
    if node.op == "call_module":
        return type(modules[node.target]) is torch.nn.ReLU
    return node.target in (torch.relu, torch.nn.functional.relu)


def _is_fusable_conv(node: Any, modules: dict[str, Any]) -> bool:
    if getattr(node, "op", "") != "call_module" or len(node.users) != 1:
        return False
    module = modules[node.target]
    return type(module) is torch.nn.Conv2d and module.groups < module.in_channels


def _conv_relu(conv: Any, x: Any, residual: Any) -> Any:
    window = (conv.stride, conv.padding, conv.dilation, conv.groups)
    if residual is None:
        return torch.cudnn_convolution_relu(x, conv.weight, conv.bias, *window)
    return torch.cudnn_convolution_add_relu(x, conv.weight, residual, 1.0, conv.bias, *window)


def with_fused_calls(network: Any) -> Any:
    """Makes each convolution, residual and ReLU one cuDNN call. Depthwise ones gain nothing."""
    modules = dict(network.named_modules())
    for relu in [node for node in network.graph.nodes if _is_relu(node, modules)]:
        source = relu.args[0]
        is_sum = source.target is operator.add and len(source.users) == 1
        pairs = [source.args, source.args[::-1]] if is_sum else [(source, None)]
        for conv, residual in [pair for pair in pairs if _is_fusable_conv(pair[0], modules)][:1]:
            with network.graph.inserting_before(relu):
                module = network.graph.get_attr(conv.target)
                fused = network.graph.call_function(_conv_relu, (module, conv.args[0], residual))
            relu.replace_all_uses_with(fused)
            for node in dict.fromkeys([relu, source, conv]):
                network.graph.erase_node(node)
    network.recompile()
    return network


class Network(Replay):
    """`path` is "torch.compile" or "cuDNN", and `layout` is "NCHW" or "NHWC"."""

    def __init__(self, case: Case, precision: str, path: str, layout: str) -> None:
        self._case = case
        network = zoo.build(case.model)
        # The other packages' models cannot be rewritten, nor can one that branches on a shape.
        if path == "cuDNN" and case.model.source not in ("transformers", "ultralytics", "lone"):
            with contextlib.suppress(torch.fx.proxy.TraceError):
                network = with_fused_calls(fold_batch_norms(network, inplace=True))
        inputs = [torch.from_numpy(fill_batch(x, case.batch)).cuda() for x in case.model.samples()]
        inputs = [x.to(TYPES[precision]) if x.is_floating_point() else x for x in inputs]
        network = network.to("cuda", TYPES[precision])
        if layout == "NHWC" and inputs[0].ndim > 3:
            order = torch.channels_last if inputs[0].ndim == 4 else torch.channels_last_3d
            inputs = [x.to(memory_format=order) for x in inputs]
            for module in network.modules():  # other tensors, such as masks, may have any rank
                if isinstance(module, torch.nn.modules.conv._ConvNd):
                    module.to(memory_format=order)
        if path == "torch.compile":
            network = torch.compile(network, dynamic=False)
        super().__init__(lambda: network(*inputs))
        torch.cuda.empty_cache()

    def error(self) -> float:
        return self._case.error([self.result()])
