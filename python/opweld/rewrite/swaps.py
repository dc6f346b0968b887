"""Finds the standard nodes that one of opweld's computes too, and puts that in their place."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import onnx
from onnx import helper, numpy_helper

import opweld
from opweld import ops
from opweld.onnxruntime import make_node
from opweld.rewrite.engine import Seen

_STANDARD = ("", "ai.onnx")
_BINARY = {
    **{
        name: (ops.elementwise, name.lower()) for name in ("Sub", "Div", "Pow", "Max", "Min", "Sum")
    },
    **{name: (ops.elementwise, name.lower()) for name in ("And", "Or", "Xor")},
    **{name: (ops.compare, name.lower()) for name in ("Equal", "Greater", "Less")},
    "Add": (ops.elementwise, "sum"),
    "Mul": (ops.elementwise, "prod"),
}


@dataclass(frozen=True)
class Swap:
    numbers: tuple[int, ...]  # of the nodes that go; the new one takes the last one's place
    node: onnx.NodeProto
    pattern: str  # such as "MatMul+Add"
    label: str
    shapes: str
    seconds: float  # that the nodes took in the profile

    @property
    def kind(self) -> tuple[str, ...]:
        """Swaps of one kind fare alike, and are tried as one."""
        return self.pattern, self.shapes, *map(str, self.node.attribute)


class _Match(NamedTuple):
    operator: opweld.Operator
    inputs: Sequence[str]
    attributes: dict[str, Any]
    followers: Sequence[int] = ()  # the nodes after the first that it stands for


def numbered(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy whose nodes are named by their numbers, for a profile that `find` can read."""
    copy = _copy(model)
    for number, (_, node) in enumerate(_nodes(copy.graph)):
        node.name = f"#{number}"
    return copy


def find(model: onnx.ModelProto, profile: Mapping[str, Seen]) -> list[Swap]:
    """A node that did not run is left alone, since nothing would check its swap."""
    index, found = _Index(model.graph, profile), []
    taken: set[int] = set()
    for number, node in enumerate(index.nodes):
        seen = index.seen(number)
        if (
            not seen
            or number in taken
            or node.domain not in _STANDARD
            or node.op_type not in _RULES
        ):
            continue
        match = _RULES[node.op_type](index, number)
        if match is None or index.is_constant(node.output[0]) or not _takes(match.operator, seen):
            continue
        numbers = (number, *match.followers)
        chain = [index.nodes[i] for i in numbers]
        taken.update(numbers)
        found.append(
            Swap(
                numbers,
                make_node(
                    match.operator, match.inputs, chain[-1].output[:1], match.attributes, node.name
                ),
                "+".join(link.op_type for link in chain),
                node.name or node.output[0],
                f"{_dtype(seen.inputs[0][0])} "
                + " ".join(str(shape) for _, shape in seen.inputs[: len(match.inputs)]),
                sum(ran.seconds for ran in map(index.seen, numbers) if ran),
            )
        )
    return found


def apply(model: onnx.ModelProto, swaps: Sequence[Swap]) -> onnx.ModelProto:
    copy = _copy(model)
    nodes = list(_nodes(copy.graph))
    for swap in swaps:
        nodes[swap.numbers[-1]][1].CopyFrom(swap.node)
        for graph, node in (nodes[number] for number in swap.numbers[:-1]):
            for stale in [value for value in graph.value_info if value.name in node.output]:
                graph.value_info.remove(stale)
            graph.node.remove(node)
    domain = opweld.builtin().domain
    if all(opset.domain != domain for opset in copy.opset_import):
        copy.opset_import.add(domain=domain, version=1)
    return copy


def _copy(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [g for a in node.attribute for g in ([a.g] if a.HasField("g") else a.graphs)]


def _nodes(graph: onnx.GraphProto) -> Iterator[tuple[onnx.GraphProto, onnx.NodeProto]]:
    """Those of subgraphs too. A node's number is its place in this order."""
    for node in graph.node:
        yield graph, node
        for inner in _subgraphs(node):
            yield from _nodes(inner)


def _dtype(profiled: str) -> str:
    return "float32" if profiled == "float" else profiled


def _takes(operator: opweld.Operator, seen: Seen) -> bool:
    dtype = _dtype(seen.inputs[0][0])
    return any(variant.inputs[0] == dtype for variant in operator.schema.variants)


class _Index:
    """Who makes and who reads each tensor. A name that sibling graphs share counts as unknown."""

    def __init__(self, top: onnx.GraphProto, profile: Mapping[str, Seen]) -> None:
        placed = list(_nodes(top))
        self.nodes = [node for _, node in placed]
        self._owners, self._profile = [graph for graph, _ in placed], profile
        graphs = [top, *itertools.chain.from_iterable(map(_subgraphs, self.nodes))]
        self._reader = {name: i for i, node in enumerate(self.nodes) for name in node.input}
        self._reads = Counter(name for node in self.nodes for name in node.input)
        self._reads.update(value.name for graph in graphs for value in graph.output)

        made = Counter(name for node in self.nodes for name in node.output)
        for graph in graphs:
            made.update({value.name for value in (*graph.input, *graph.initializer)})
        # None for one that ONNX Runtime folds, such as a transposed weight.
        self._constants: dict[str, onnx.TensorProto | None] = {
            t.name: t for graph in graphs for t in graph.initializer if made[t.name] == 1
        }
        for node in self.nodes:
            is_fixed = node.op_type == "Constant" or (node.input and not _subgraphs(node))
            if is_fixed and all(map(self.is_constant, filter(None, node.input))):
                value = _attributes(node).get("value") if node.op_type == "Constant" else None
                self._constants.update({name: value for name in node.output if made[name] == 1})

    def seen(self, number: int) -> Seen | None:
        return self._profile.get(f"#{number}")

    def shapes(self, number: int) -> list[list[int]]:
        seen = self.seen(number)
        return [shape for _, shape in seen.inputs] if seen else []

    def is_constant(self, name: str) -> bool:
        return name in self._constants

    def is_read(self, name: str) -> bool:
        return bool(name and self._reads[name])

    def values(self, name: str) -> list[int] | None:
        tensor = self._constants.get(name)
        if tensor is None or tensor.data_location == onnx.TensorProto.EXTERNAL:
            return None
        return list(numpy_helper.to_array(tensor).flat)

    def follower(self, number: int, *op_types: str) -> int | None:
        """The next node, if it is of such a type and alone in reading this one's output."""
        name = self.nodes[number].output[0]
        reader = self._reader.get(name)
        if (
            reader is None
            or self._reads[name] != 1
            or self._owners[reader] is not self._owners[number]
        ):
            return None
        node = self.nodes[reader]
        return reader if node.op_type in op_types and node.domain in _STANDARD else None


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    return {k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in values.items()}


def _pool(index: _Index, number: int) -> _Match | None:
    node = index.nodes[number]
    given = _attributes(node)
    if any(map(index.is_read, node.output[1:])):  # the indices
        return None
    # ONNX Runtime departs from ONNX here, and only at some sizes, which a check might not try.
    if given.get("ceil_mode") and given.get("count_include_pad"):
        return None
    if given.get("auto_pad", "NOTSET") not in ("NOTSET", ""):
        skips = any(map(int.__gt__, given.get("strides", ()), given["kernel_shape"]))
        if skips or given.get("ceil_mode") or max(given.get("dilations", [1])) > 1:
            return None
        given.pop("pads", None)
    given.pop("storage_order", None)  # of the indices
    given["auto_pad"] = given.get("auto_pad") or None
    return _Match(ops.max_pool if node.op_type == "MaxPool" else ops.avg_pool, node.input, given)


def _global_pool(index: _Index, number: int) -> _Match | None:
    return _Match(ops.adaptive_avg_pool, index.nodes[number].input, {})


def _mean(index: _Index, number: int) -> _Match | None:
    """PyTorch exports a global average as this."""
    node, rank = index.nodes[number], len(index.shapes(number)[0])
    given = _attributes(node)
    axes = index.values(node.input[1]) if len(node.input) > 1 else given.get("axes")
    if not axes or not given.get("keepdims", 1) or not 3 <= rank <= 5:
        return None
    is_spatial = sorted(axis % rank for axis in axes) == list(range(2, rank))
    return _Match(ops.adaptive_avg_pool, node.input[:1], {}) if is_spatial else None


def _product(index: _Index, number: int) -> _Match | None:
    """Gemm or MatMul with a constant matrix, and the bias and activation that follow it."""
    node, shapes = index.nodes[number], index.shapes(number)
    given, inputs = _attributes(node), list(filter(None, node.input))
    if given.get("transA") or given.get("alpha", 1) != 1 or given.get("beta", 1) != 1:
        return None
    if (
        len(shapes) != len(inputs)
        or len(shapes[1]) != 2
        or not all(map(index.is_constant, inputs[1:]))
    ):
        return None
    attributes: dict[str, Any] = {"transposed": given.get("transB", 0)}
    bias_shape = [shapes[1][0 if given.get("transB") else 1]]
    if shapes[2:] not in ([], [bias_shape]):
        return None

    chain = [number]
    if len(inputs) == 2 and (add := index.follower(number, "Add")) is not None:
        for name, shape in zip(index.nodes[add].input, index.shapes(add), strict=False):
            if index.is_constant(name) and shape == bias_shape:
                inputs, chain = [*inputs[:2], name], [number, add]
    if (last := index.follower(chain[-1], "Relu", "Gelu")) is not None:
        activation = index.nodes[last]
        if _attributes(activation).get("approximate", "none") == "none":
            attributes["activation"] = activation.op_type.lower()
            chain.append(last)
    return _Match(ops.fully_connected, inputs, attributes, chain[1:])


def _binary(index: _Index, number: int) -> _Match | None:
    node, seen = index.nodes[number], index.seen(number)
    if not seen or len(node.input) != 2 or len({dtype for dtype, _ in seen.inputs}) != 1:
        return None
    dtype, ranks = seen.inputs[0][0], map(len, index.shapes(number))
    # Lists of integers are shapes, which ONNX Runtime follows through its own nodes only. It also
    # rounds integer powers as floats, and refuses a zero divisor.
    if "int" in dtype and (max(ranks) <= 1 or node.op_type in ("Pow", "Div")):
        return None
    operator, op = _BINARY[node.op_type]
    return _Match(operator, node.input, {"op": op})


_RULES: dict[str, Callable[[_Index, int], _Match | None]] = {
    "MaxPool": _pool,
    "AveragePool": _pool,
    "GlobalAveragePool": _global_pool,
    "ReduceMean": _mean,
    "Gemm": _product,
    "MatMul": _product,
    **dict.fromkeys(_BINARY, _binary),
}
