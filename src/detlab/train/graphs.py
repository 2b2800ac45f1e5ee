"""CUDA graphs: a small detector's thousands of kernels are recorded once, and then launched as one.

A fast card runs them sooner than Python can launch them. Recording takes a second, where compiling takes minutes.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten


def record(work: Callable[[], Any], pool: Any = None) -> tuple[torch.cuda.CUDAGraph, Any]:
    """The graph of `work`, which must have run before, and the tensors that each replay writes. Nothing runs yet."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):  # The loader's thread goes on pinning.
        return graph, work()


class GraphedNetwork:
    """Calls `network(*inputs)` as a graph from the third call on. Backpropagation adds to the weights' own `grad`.

    The inputs keep their shapes, and each call overwrites the last one's outputs. A network that waits for the device
    cannot be recorded, since its Python may depend on what it read, so it goes on as plain calls.

    Example:
        >>> network = GraphedNetwork(model)
        >>> network(images).sum().backward()
    """

    def __init__(self, network: Callable[..., Any]) -> None:
        self._network, self._calls, self._waits = network, 0, False
        self.is_recorded = False

    def __call__(self, *inputs: Tensor) -> Any:
        self._calls += 1
        if self._calls == 1 or self._waits:  # cuDNN chooses its kernels in the first.
            return self._network(*inputs)
        if self._calls == 2:
            return self._watch(inputs)
        if not self.is_recorded:
            self._record(inputs)
        torch._foreach_copy_(self._inputs, inputs)
        return tree_unflatten(_Replay.apply(self, torch.empty(0, requires_grad=True)), self._structure)

    def _watch(self, inputs: tuple[Tensor, ...]) -> Any:
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                outputs = self._network(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        self._waits = any("called a synchronizing" in str(each.message) for each in caught)
        return outputs

    def _record(self, inputs: tuple[Tensor, ...]) -> None:
        self._inputs = [each.clone() for each in inputs]
        self.forward, result = record(lambda: self._network(*self._inputs))
        outputs, self._structure = tree_flatten(result)
        self.gradients = [torch.empty_like(each) for each in outputs]
        learning = [pair for pair in zip(outputs, self.gradients, strict=True) if pair[0].requires_grad]
        self.backward, _ = record(lambda: torch.autograd.backward(*zip(*learning, strict=True)), self.forward.pool())
        self.outputs, self.is_recorded = [each.detach() for each in outputs], True


class _Replay(torch.autograd.Function):
    """Its second input is there only to require a gradient, so that `backward` is called."""

    @staticmethod
    def forward(context: Any, network: GraphedNetwork, _: Tensor) -> tuple[Tensor, ...]:
        context.network = network
        network.forward.replay()
        return tuple(each.detach() for each in network.outputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, None]:
        torch._foreach_copy_(context.network.gradients, gradients)
        context.network.backward.replay()
        return None, None
