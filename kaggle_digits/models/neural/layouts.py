"""The convolutions of each CNN architecture.

A stored network is loaded by building it again, so a released layout must never change.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple


@dataclass(frozen=True)
class Convolution:
    kernel: int
    stride: int = 1
    padded: bool = False
    pooled: bool = False
    # Near-identity initialisation, so that depth does not slow convergence.
    starts_as_identity: bool = False


Layout = Callable[[int, int, int], Iterator[Convolution]]  # from a depth, a kernel and a stride


def iter_shallow_layout(depth: int, kernel: int, stride: int) -> Iterator[Convolution]:
    yield Convolution(kernel + stride + 1, stride, pooled=True)
    for index in range(1, depth):
        yield Convolution(3, pooled=index == 1 and stride == 1)


def iter_compact_layout(depth: int, kernel: int, stride: int) -> Iterator[Convolution]:
    strided, pooled = (0, max(depth // 2 - 1, 1)) if stride == 2 else (max(depth // 2, 1), 0)
    for index in range(depth):
        wider = 3 if index == 0 and stride == 2 else 0
        yield Convolution(kernel + wider, 2 if index == strided else 1, pooled=index == pooled)


def iter_deep_layout(depth: int, kernel: int, stride: int) -> Iterator[Convolution]:
    yield Convolution(kernel + stride - 1, stride, padded=True, pooled=stride == 1)
    for index in range(1, depth):
        yield Convolution(3, padded=True, pooled=index % 2 == 1, starts_as_identity=index > 1)


def iter_tutorial_layout(depth: int, kernel: int, stride: int) -> Iterator[Convolution]:
    for index in range(depth):
        yield Convolution(kernel, padded=True, pooled=index > 0)


class Architecture(NamedTuple):
    layout: Layout
    filters: list[int]  # the default
    min_pooled_side: int = 4  # pixels, below which pooling is skipped


ARCHITECTURES = {
    "shallow": Architecture(iter_shallow_layout, [32, 64, 96]),
    "compact": Architecture(iter_compact_layout, [24, 48, 72, 96]),
    "deep": Architecture(iter_deep_layout, [32, 64, 64, 128, 128], min_pooled_side=6),
    "tutorial": Architecture(iter_tutorial_layout, [24, 48, 72, 96], min_pooled_side=1),
}


def list_convolutions(
    name: str, side: int, depth: int, kernel: int, stride: int
) -> list[Convolution]:
    """Return the layout for `side`, with padding added and pooling dropped once the map is too
    small.
    """
    architecture, fitted = ARCHITECTURES[name], []
    for convolution in architecture.layout(depth, kernel, stride):
        padded = convolution.padded or convolution.kernel > side
        side = (side - (1 if padded else convolution.kernel)) // convolution.stride + 1
        pooled = convolution.pooled and side >= architecture.min_pooled_side
        side //= 2 if pooled else 1
        fitted.append(replace(convolution, padded=padded, pooled=pooled))
    return fitted
