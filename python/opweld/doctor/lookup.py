"""How ONNX Runtime and TensorRT's ONNX parser each look for a node's operator."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable, Iterable, Iterator, Sequence

from onnx import AttributeProto

from opweld import Operator
from opweld.doctor.findings import Problem, Verdict, nearest
from opweld.doctor.fit import Fit, fit
from opweld.doctor.graph import Node, standard_names
from opweld.schema import Schema, Variant
from opweld.tensorrt.fields import PLUGIN_TYPES

_ORT_OPSETS = range(1, 1001)  # that it gives a custom domain
_FIELD_TYPES = {"float32", "float16", "bfloat16", "float64", "int8", "int16", "int32"}
_INT32 = range(-(2**31), 2**31)


def in_onnxruntime(node: Node, operators: Sequence[Operator]) -> Verdict:
    verdict = Verdict()
    named = _named(node, operators)
    if node.is_standard or (node.domain, node.op_type) in _built_into_onnxruntime():
        if named and (node.is_standard or named[0].schema.domain == node.domain):
            return verdict.add("shadowed", _shadowed("ONNX Runtime", node, named[0]))
        return Verdict("ONNX Runtime's own operator")
    if not named:
        return verdict.add("name", _unknown_name(node, operators))
    found = [operator for operator in named if operator.schema.domain == node.domain]
    if not found:
        domains = _either(operator.schema.domain for operator in named)
        return verdict.add("domain", f"the node's domain is {node.domain!r}; it must be {domains}")

    operator = found[0]
    verdict, fitted = _resolved(node, operator)
    files = sorted({str(o.library.path) for o in operators if o.schema.domain == node.domain})
    if len(files) > 1:
        verdict.add("clash", f"a session takes one library for a domain: {' and '.join(files)}")
    if node.opset is None:
        verdict.notes.append(f"opset_import lacks the domain {node.domain!r}, which ONNX requires")
    elif node.opset not in _ORT_OPSETS:
        verdict.add("version", f"the domain's opset must be from 1 to 1000, got {node.opset}")
    if node.text("plugin_version") not in (None, str(operator.schema.version)):
        verdict.notes.append(
            f"the node was written for version {node.text('plugin_version')!r}, and runs with "
            f"version {operator.schema.version}: ONNX Runtime does not compare them"
        )
    if fitted.variant and not _has_cuda(operator.schema, fitted.variant):
        verdict.notes.append("it has no CUDA kernel, so it runs on the CPU in a CUDA session too")
    return verdict


def in_tensorrt(node: Node, operators: Sequence[Operator]) -> Verdict:
    verdict = Verdict()
    named = _named(node, operators)
    namespace = node.text("plugin_namespace")
    is_taken = ("", node.op_type) in standard_names()
    if not named:
        if (node.domain, node.op_type) in _built_into_onnxruntime() and not is_taken:
            return verdict.add("unsupported", "it is ONNX Runtime's own operator")
        if is_taken:
            return Verdict("the parser's importer of that name, whatever the domain")
        return verdict.add("name", _unknown_name(node, operators))
    if is_taken and namespace is None:
        return verdict.add("shadowed", _shadowed("TensorRT's parser", node, named[0]))

    for name in ("plugin_version", "plugin_namespace"):
        if name in node.attributes and node.attributes[name].type != AttributeProto.STRING:
            return verdict.add("attribute", f"attribute {name!r} must be a string")
    tried = ["", node.domain] if namespace is None else [namespace]
    placed = [o for space in tried for o in named if _namespace(o) == space]
    if not placed:
        return verdict.add(
            "domain",
            f"the parser looks in the namespace {_either(tried)}; set the node's "
            f"plugin_namespace to {_either(map(_namespace, named))}",
        )
    version = node.text("plugin_version")
    found = [o for o in placed if str(o.schema.version) == ("1" if version is None else version)]
    if not found:
        asked = "'1', the default" if version is None else repr(version)
        versions = _either(str(operator.schema.version) for operator in placed)
        return verdict.add(
            "version", f"the node's plugin_version is {asked}; it must be {versions}"
        )

    operator = found[0]
    verdict, fitted = _resolved(node, operator)
    files = sorted({str(o.library.path) for o in found if _namespace(o) == _namespace(operator)})
    if len(files) > 1:
        verdict.add("clash", f"the same name, version and namespace are in {' and '.join(files)}")
    verdict.problems += _lost_in_the_parser(node, operator.schema, fitted)
    verdict.problems += _beyond_plugins(operator.schema, fitted)
    if is_taken:
        verdict.notes.append("before TensorRT 10.15, the parser's importer of that name takes it")
    if namespace is None and _namespace(operator):
        verdict.notes.append(
            f"before TensorRT 10.10, the node needs plugin_namespace {_namespace(operator)!r}"
        )
    return verdict


LOOKUPS: dict[str, Callable[[Node, Sequence[Operator]], Verdict]] = {
    "onnxruntime": in_onnxruntime,
    "tensorrt": in_tensorrt,
}


def taken_names(operators: Sequence[Operator]) -> Iterator[str]:
    """Operators that a built-in one would hide, in any model."""
    for schema in (operator.schema for operator in operators):
        name = schema.model_name
        if (schema.domain, name) in _built_into_onnxruntime():
            yield f"{name} is also one of ONNX Runtime's own in the domain {schema.domain!r}"
        if ("", name) in standard_names():
            yield (
                f"{name} is also an ONNX operator, so TensorRT's parser gives {schema.domain}."
                f"{name} to its own importer; set another model_name in the definition"
            )


@functools.cache
def _built_into_onnxruntime() -> frozenset[tuple[str, str]]:
    if importlib.util.find_spec("onnxruntime") is None:
        return frozenset()
    from onnxruntime.capi._pybind_state import get_all_operator_schema

    return frozenset((schema.domain, schema.name) for schema in get_all_operator_schema())


def _named(node: Node, operators: Sequence[Operator]) -> list[Operator]:
    return [operator for operator in operators if operator.schema.model_name == node.op_type]


def _namespace(operator: Operator) -> str:
    return operator.library.native.tensorrt_namespace


def _either(names: Iterable[str]) -> str:
    return " or ".join(map(repr, dict.fromkeys(names)))


def _resolved(node: Node, operator: Operator) -> tuple[Verdict, Fit]:
    fitted = fit(node, operator)
    target = f"{operator.schema.name} in {operator.library.path.name}"
    return Verdict(target, list(fitted.problems)), fitted


def _unknown_name(node: Node, operators: Sequence[Operator]) -> str:
    # Those in the node's own domain come last, and so win a tie.
    schemas = sorted((o.schema for o in operators), key=lambda s: s.domain == node.domain)
    by_name = {name: schema for schema in schemas for name in (schema.name, schema.model_name)}
    text = f"no library has an operator {node.op_type!r}"
    if meant := nearest(node.op_type, by_name):
        schema = by_name[meant]
        text += f"; the nearest is {schema.model_name!r} in the domain {schema.domain!r}"
    if all(schema.domain != node.domain for schema in schemas):
        text += f"; no library that was given has the domain {node.domain!r}"
    return text


def _shadowed(engine: str, node: Node, operator: Operator) -> str:
    return (
        f"{engine} takes the node for its own {node.op_type}, not for that of "
        f"{operator.library.path.name}; set another model_name in the definition"
    )


def _has_cuda(schema: Schema, variant: Variant) -> bool:
    return any(schema.kernels[index].device == "cuda" for index in variant.kernels)


def _lost_in_the_parser(node: Node, schema: Schema, fitted: Fit) -> Iterator[Problem]:
    for name in (a.name for a in schema.attributes if a.name in node.attributes):
        for number in (node.attributes[name].i, *node.attributes[name].ints):
            if number not in _INT32:
                yield Problem(
                    "attribute", f"the parser cuts {name!r} to 32 bits, and it is {number}"
                )
    for info in schema.inputs:
        if not (info.weight and info.name in node.attributes and info.name in fitted.inputs):
            continue
        weight = fitted.inputs[info.name]
        if weight.dtype not in _FIELD_TYPES:
            yield Problem("attribute", f"the parser takes no tensor attribute of {weight.dtype}")
        if not info.is_flattened and f"{info.name}_shape" not in node.attributes:
            yield Problem(
                "attribute",
                f"the parser drops the shape of {info.name!r}; add the attribute "
                f"{info.name}_shape = {list(weight.shape or ())}",
            )


def _beyond_plugins(schema: Schema, fitted: Fit) -> Iterator[Problem]:
    variants = [fitted.variant] if fitted.variant else schema.variants
    if not any(_has_cuda(schema, variant) for variant in variants):
        yield Problem(
            "unsupported", "TensorRT needs a CUDA kernel, and the library has none for it"
        )
    tensors = [(name, tensor) for name, tensor in fitted.inputs.items() if not tensor.is_constant]
    tensors += zip((info.name for info in schema.outputs), fitted.outputs, strict=False)
    for name, tensor in tensors:
        if tensor.dtype and tensor.dtype not in PLUGIN_TYPES:
            yield Problem("unsupported", f"{name!r} is {tensor.dtype}, which no plugin can take")
