"""A chain of launches as a CUDA graph.

It is built node by node. Capturing a stream would be spoilt by another thread's synchronization,
or by a finalizer that frees memory meanwhile.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensmith.runtime.devices.api import Device, Launch, Step
from tensmith.runtime.devices.cuda.driver import Arguments, checked, cu

if TYPE_CHECKING:
    from tensmith.runtime.devices.cuda.streams import Stream


class Graph:
    def __init__(
        self, device: Device, stream: Stream, steps: Sequence[Step], *, overlap: bool
    ) -> None:
        self._stream, self._marks = stream, 0
        self._kernels: dict[int, tuple[Any, Any, Arguments]] = {}
        graph = checked(cu.cuGraphCreate, 0)  # it must stay, as its nodes name what is patched
        device.release_with(self, checked, cu.cuGraphDestroy, graph)
        previous = None
        for position, step in enumerate(steps):
            if step:
                arguments = Arguments(step.arguments)
                parameters = _parameters(step, arguments)
                node = checked(cu.cuGraphAddKernelNode, graph, None, 0, parameters)
                self._kernels[position] = node, parameters, arguments
            else:
                event = stream.event(self._marks)
                node = checked(cu.cuGraphAddEventRecordNode, graph, None, 0, event)
                self._marks += 1
            if position:
                edge = cu.CUgraphEdgeData()
                if overlap and step and steps[position - 1]:
                    edge.type = cu.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC.value
                    edge.from_port = cu.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
                checked(cu.cuGraphAddDependencies, graph, [previous], [node], [edge], 1)
            previous = node
        self._executable = checked(cu.cuGraphInstantiate, graph, 0)
        device.release_with(self, checked, cu.cuGraphExecDestroy, self._executable)

    def patch(self, position: int, launch: Launch) -> None:
        node, parameters, arguments = self._kernels[position]
        arguments.words[: len(launch.arguments)] = launch.arguments
        checked(cu.cuGraphExecKernelNodeSetParams, self._executable, node, parameters)

    def launch(self) -> None:
        checked(cu.cuGraphLaunch, self._executable, self._stream.native)
        self._stream.marks = self._marks


def _parameters(launch: Launch, arguments: Arguments) -> Any:
    node, grid = cu.CUDA_KERNEL_NODE_PARAMS(), launch.kernel.grid
    node.func = launch.kernel.function
    node.gridDimX, node.gridDimY, node.gridDimZ = launch.blocks, 1, 1
    node.blockDimX, node.blockDimY, node.blockDimZ = grid.threads, 1, 1
    node.sharedMemBytes, node.kernelParams = grid.shared_bytes, arguments.pointers
    return node
