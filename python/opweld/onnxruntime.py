"""ONNX Runtime. A library file is a custom-op library; this module only saves some typing."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np
import onnxruntime

from opweld._native._core import Error
from opweld.library import Loadable, Operator, as_library, builtin
from opweld.schema import by_member_name
from opweld.tensorrt import identity

if TYPE_CHECKING:
    import onnx

# An extent is a number, a name, or None if nothing is known of it.
Shape = Sequence[int | str | None]
Type = str | type | np.dtype[Any]
# A type, alone (any rank) or with a shape; None for an optional input left out.
Input = Type | tuple[Type, Shape | None] | None

# Old enough for every ONNX Runtime that opweld supports.
IR_VERSION = 9
ONNX_OPSET = 20


def register(options: onnxruntime.SessionOptions, library: Loadable | None = None) -> None:
    """Let sessions made with these options run a library's operators, by default the built-in."""
    if not hasattr(options, "register_custom_ops_library"):
        raise Error(f"expected onnxruntime.SessionOptions first, got {type(options).__name__}")
    found = builtin() if library is None else as_library(library)
    options.register_custom_ops_library(str(found.path))


def make_model(
    operator: Operator,
    inputs: Sequence[Input],
    attributes: Mapping[str, Any] | None = None,
    constants: Mapping[str, np.ndarray[Any, Any]] | None = None,
) -> onnx.ModelProto:
    """A model of one node, whose inputs and outputs have the operator's names.

    `constants` become initializers, and `inputs` describes the other inputs in order. The model
    gives what a call of the operator returns.
    """
    from onnx import helper, numpy_helper  # running a model does not need the onnx package

    schema = operator.schema
    constants = by_member_name(constants or {})
    attributes = attributes or {}
    free = [tensor.name for tensor in schema.inputs if tensor.name not in constants]
    if unknown := constants.keys() - {tensor.name for tensor in schema.inputs}:
        raise Error(f"{schema.name}: there is no input {min(unknown)!r} to be a constant")
    if len(inputs) > len(free):
        raise Error(f"{schema.name}: expected up to {len(free)} inputs, got {len(inputs)}")
    given: dict[str, Any] = {
        name: spec if isinstance(spec, tuple | list) else (spec, None)
        for name, spec in zip(free, inputs, strict=False)
        if spec is not None
    }
    types = {name: np.dtype(spec[0]).name for name, spec in given.items()}
    types |= {name: array.dtype.name for name, array in constants.items()}
    instance = operator.bind(**attributes)
    variant = schema.variants[instance.variant([types.get(t.name) for t in schema.inputs])]

    def declare(name: str, dtype: Type, shape: Shape | None) -> Any:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return helper.make_tensor_value_info(name, element, shape)

    sources = [tensor.name if tensor.name in types else "" for tensor in schema.inputs]
    while sources and not sources[-1]:
        sources.pop()
    results = [tensor.name for tensor in schema.results]
    graph = helper.make_graph(
        [make_node(operator, sources, results, attributes, schema.name)],
        schema.name,
        [declare(name, *spec) for name, spec in given.items()],
        [declare(name, dtype, None) for name, dtype in zip(results, variant.outputs, strict=False)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", ONNX_OPSET), helper.make_opsetid(schema.domain, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def make_node(
    operator: Operator,
    inputs: Sequence[str],
    outputs: Sequence[str],
    attributes: Mapping[str, Any],
    name: str = "",
) -> onnx.NodeProto:
    """A call of the operator. Its model must import the operator's domain."""
    from onnx import helper

    schema = operator.schema
    values = {key: value for key, value in by_member_name(attributes).items() if value is not None}
    kinds = {declared.name: declared.kind for declared in schema.attributes}
    operator.bind(**values)  # ONNX Runtime would drop a misspelt one without a word
    for weight in values.keys() - kinds.keys():
        raise Error(f"{schema.name}: expected attributes, got the input {weight!r}")
    node = helper.make_node(schema.model_name, inputs, outputs, name, domain=schema.domain)
    node.attribute.extend(_make_attribute(key, kinds[key], value) for key, value in values.items())
    # By these TensorRT's parser finds the operator.
    _, version, namespace = identity(operator)
    node.attribute.append(helper.make_attribute("plugin_namespace", namespace))
    node.attribute.append(helper.make_attribute("plugin_version", version))
    return node


def _make_attribute(name: str, kind: str, value: Any) -> onnx.AttributeProto:
    from onnx import AttributeProto, helper

    if kind in ("string", "enum"):
        return helper.make_attribute(name, value)
    numbers = np.ravel(value).astype(float if kind.startswith("float") else np.int64).tolist()
    if kind in ("ints", "floats"):
        return helper.make_attribute(name, numbers, attr_type=getattr(AttributeProto, kind.upper()))
    return helper.make_attribute(name, numbers[0])


class Session:
    """One operator in an ONNX Runtime session, called like the operator, on NumPy arrays.

    The first four arguments are those of `make_model`. `options` and the keywords go to
    `InferenceSession`, which is kept as `session`; the operator's library is registered for you.
    """

    def __init__(
        self,
        operator: Operator,
        inputs: Sequence[Input],
        attributes: Mapping[str, Any] | None = None,
        constants: Mapping[str, np.ndarray[Any, Any]] | None = None,
        *,
        options: onnxruntime.SessionOptions | None = None,
        **keywords: Any,
    ) -> None:
        self.model = make_model(operator, inputs, attributes, constants)
        options = options or onnxruntime.SessionOptions()
        register(options, operator.library)
        # Otherwise ONNX Runtime answers an error on the GPU by trying again on the CPU.
        keywords.setdefault("enable_fallback", False)
        self.session = onnxruntime.InferenceSession(
            self.model.SerializeToString(), options, **keywords
        )
        self._name = operator.schema.name
        self._inputs = [value.name for value in self.model.graph.input]

    def __call__(self, *inputs: np.ndarray[Any, Any] | None) -> Any:
        arrays = [array for array in inputs if array is not None]
        if len(arrays) != len(self._inputs):
            raise Error(f"{self._name}: expected {len(self._inputs)} inputs, got {len(arrays)}")
        results = run(self.session, dict(zip(self._inputs, arrays, strict=True)))
        return results[0] if len(results) == 1 else tuple(results)


def run(
    session: onnxruntime.InferenceSession, feeds: Mapping[str, np.ndarray[Any, Any]]
) -> list[np.ndarray[Any, Any]]:
    """`session.run(None, feeds)` for tensors, which also takes and returns bfloat16 arrays."""
    values = {name: _to_value(array) for name, array in feeds.items()}
    return [_to_array(value) for value in session.run_with_ort_values(None, values)]


_BFLOAT16 = 16  # its number in ONNX


def _to_value(array: np.ndarray[Any, Any]) -> onnxruntime.OrtValue:
    array = np.require(array, requirements=["C", "A"])
    if array.dtype.name == "bfloat16":
        bits = array.view(np.uint16)
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, _BFLOAT16)
    return onnxruntime.OrtValue.ortvalue_from_numpy(array)


def _to_array(value: onnxruntime.OrtValue) -> np.ndarray[Any, Any]:
    if value.element_type() != _BFLOAT16:
        return np.array(value.numpy())  # a copy, since the view may not keep the value alive
    array = np.empty(value.shape(), "bfloat16")
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array
