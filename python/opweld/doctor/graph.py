"""Walks a model's nodes, into subgraphs and local functions, with what is known of each tensor."""

from __future__ import annotations

import contextlib
import functools
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from opweld import Error

# Functions and subgraphs inside one another; protobuf itself stops at 100 nested messages.
MOST_NESTING = 100


@dataclass(frozen=True)
class Tensor:
    dtype: str | None = None  # NumPy's name
    shape: tuple[int, ...] | None = None  # -1 for an unknown extent
    is_constant: bool = False

    @classmethod
    def of_constant(cls, tensor: onnx.TensorProto) -> Tensor:
        return cls(_type_name(tensor.data_type), tuple(tensor.dims), is_constant=True)

    @classmethod
    def of_type(cls, declared: onnx.TypeProto) -> Tensor:
        kind = declared.WhichOneof("value")
        if kind != "tensor_type":
            return cls(kind)
        tensor = declared.tensor_type
        shape = tuple(
            max(d.dim_value, -1) if d.HasField("dim_value") else -1 for d in tensor.shape.dim
        )
        return cls(_type_name(tensor.elem_type), shape if tensor.HasField("shape") else None)

    def to_type(self) -> onnx.TypeProto:
        shape = self.shape and [None if extent < 0 else extent for extent in self.shape]
        return helper.make_tensor_type_proto(_element_types().get(self.dtype, 0), shape)

    def over(self, inferred: Tensor) -> Tensor:
        """What the model declares goes before what was inferred."""
        shape = inferred.shape if self.shape is None else self.shape
        return Tensor(self.dtype or inferred.dtype, shape, inferred.is_constant)


@dataclass(frozen=True)
class Node:
    path: tuple[str, ...]  # the nodes and branches that it lies in, then its own name
    domain: str
    op_type: str
    opset: int | None  # None if its domain is not imported
    attributes: Mapping[str, onnx.AttributeProto]
    inputs: tuple[Tensor | None, ...]  # None for an empty name
    outputs: tuple[Tensor | None, ...]  # as declared
    is_standard: bool  # ONNX defines it
    is_call: bool  # the model has a function of this name

    def text(self, attribute: str) -> str | None:
        found = self.attributes.get(attribute)
        return None if found is None else found.s.decode(errors="replace")


# Sees every node. It returns the outputs of one that it knows, and None for any other.
Visitor = Callable[[Node], Sequence[Tensor] | None]
Tensors = MutableMapping[str, Tensor]


def load(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise Error(f"expected an ONNX model, and {path} is not one: {error}") from None
    if not model.HasField("graph"):
        raise Error(f"expected an ONNX model, and {path} has no graph")
    return model


def walk(model: onnx.ModelProto, visit: Visitor) -> None:
    _Walk(model, visit).graph(model.graph, {}, _Scope((), _opsets(model), {}))


@functools.cache
def standard_names() -> frozenset[tuple[str, str]]:
    return frozenset((schema.domain, schema.name) for schema in onnx.defs.get_all_schemas())


@functools.cache
def _element_types() -> dict[str | None, int]:
    names = {
        number: helper.tensor_dtype_to_np_dtype(number).name
        for number in helper.get_all_tensor_dtypes()
    }
    return {name: number for number, name in (names | {onnx.TensorProto.STRING: "string"}).items()}


def _type_name(element: int) -> str | None:
    return next((name for name, number in _element_types().items() if number == element), None)


def _expect_text(node: onnx.NodeProto) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    names = [node.name, node.domain, node.op_type, *node.input, *node.output]
    for name in names + [attribute.name for attribute in node.attribute]:
        if isinstance(name, bytes):
            raise Error(f"the model is damaged: a name must be UTF-8, got {name[:60]!r}")


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(owner: Any) -> dict[str, int]:
    return {_domain(opset.domain): opset.version for opset in owner.opset_import}


@dataclass(frozen=True)
class _Scope:
    path: tuple[str, ...]
    opsets: Mapping[str, int]
    arguments: Mapping[str, onnx.AttributeProto]  # the attributes of the function's call


class _Walk:
    def __init__(self, model: onnx.ModelProto, visit: Visitor) -> None:
        self.visit = visit
        self.functions = {(_domain(f.domain), f.name, f.overload): f for f in model.functions}
        # Calls that are alike are walked once, since nested ones may be exponentially many.
        self.calls: dict[object, list[Tensor]] = {}

    def graph(self, graph: onnx.GraphProto, outer: Tensors, scope: _Scope) -> list[Tensor]:
        known = ChainMap({t.name: Tensor.of_constant(t) for t in graph.initializer}, outer)
        known.update({value.name: Tensor.of_type(value.type) for value in graph.input})
        self.nodes(graph.node, [*graph.value_info, *graph.output], known, scope)
        return [known.get(value.name, Tensor()) for value in graph.output]

    def nodes(self, nodes: Any, values: Any, known: Tensors, scope: _Scope) -> None:
        if len(scope.path) > MOST_NESTING:
            raise Error(
                f"functions and subgraphs may nest {MOST_NESTING} deep, and those under "
                f"{scope.path[0]!r} go deeper; does a function call itself?"
            )
        declared = {value.name: Tensor.of_type(value.type) for value in values}
        for index, proto in enumerate(nodes):
            _expect_text(proto)
            domain = _domain(proto.domain)
            attributes = {
                a.name: scope.arguments.get(a.ref_attr_name) if a.ref_attr_name else a
                for a in proto.attribute
            }
            function = self.functions.get((domain, proto.op_type, proto.overload))
            node = Node(
                (*scope.path, proto.name or f"#{index}"),
                domain,
                proto.op_type,
                scope.opsets.get(domain),
                {name: value for name, value in attributes.items() if value is not None},
                tuple(known.get(name, Tensor()) if name else None for name in proto.input),
                tuple(declared.get(name, Tensor()) if name else None for name in proto.output),
                (domain, proto.op_type) in standard_names(),
                function is not None,
            )
            inferred = self.visit(node)
            from_subgraphs = self.subgraphs(node, known, scope)
            if inferred is None and function is not None:
                inferred = self.call(function, node)
            if inferred is None:
                inferred = from_subgraphs or _infer_standard(node, proto)
            for i, name in enumerate(proto.output):
                guess = inferred[i] if i < len(inferred) else Tensor()
                known[name] = declared.get(name, Tensor()).over(guess)

    def subgraphs(self, node: Node, known: Tensors, scope: _Scope) -> list[Tensor]:
        results: list[Tensor] = []
        for name, attribute in node.attributes.items():
            for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                inner = _Scope((*node.path, name), scope.opsets, scope.arguments)
                results = self.graph(graph, known, inner)
        # If, Loop and Scan give the types of their body's last outputs, in other shapes.
        return [Tensor(result.dtype) for result in results[-len(node.outputs) :]]

    def call(self, function: onnx.FunctionProto, node: Node) -> list[Tensor]:
        arguments = {a.name: a for a in function.attribute_proto} | dict(node.attributes)
        values = tuple((name, a.SerializeToString()) for name, a in arguments.items())
        key = (function.domain, function.name, function.overload, node.inputs, values)
        if key not in self.calls:
            given = dict(zip(function.input, node.inputs, strict=False))
            known = {name: tensor for name, tensor in given.items() if tensor is not None}
            absent = set(function.input) - known.keys()
            scope = _Scope(
                (*node.path[:-1], f"{node.path[-1]} ({function.name})"),
                _opsets(function),
                arguments,
            )
            self.nodes(
                [_without(n, absent) for n in function.node], function.value_info, known, scope
            )
            self.calls[key] = [known.get(name, Tensor()) for name in function.output]
        return self.calls[key]


def _without(node: onnx.NodeProto, absent: set[str]) -> onnx.NodeProto:
    """An input that a function's caller leaves out is left out wherever the function uses it."""
    if absent.isdisjoint(node.input):
        return node
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = ["" if name in absent else name for name in node.input]
    return copy


def _infer_standard(node: Node, proto: onnx.NodeProto) -> list[Tensor]:
    """ONNX's own inference, node by node, since it would stop at the first custom one."""
    if not node.is_standard or node.opset is None:
        return []
    if node.op_type == "Constant" and "value" in node.attributes:
        return [Tensor.of_constant(node.attributes["value"].t)]
    plain = helper.make_node(node.op_type, proto.input, proto.output, domain=node.domain)
    for name, attribute in node.attributes.items():
        plain.attribute.append(attribute)
        plain.attribute[-1].name = name
    types = {n: t.to_type() for n, t in zip(proto.input, node.inputs, strict=True) if t is not None}
    # Whether standard nodes are right is not the doctor's question.
    refusals = (
        onnx.defs.SchemaError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    )
    with contextlib.suppress(*refusals, ValueError, TypeError):
        schema = onnx.defs.get_schema(node.op_type, node.opset, node.domain)
        found = onnx.shape_inference.infer_node_outputs(schema, plain, types)
        return [Tensor.of_type(found[name]) if name in found else Tensor() for name in proto.output]
    return []
