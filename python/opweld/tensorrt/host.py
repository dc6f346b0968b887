"""opweld's own host of TensorRT's plugin interface. It is not TensorRT.

It takes one plugin through the documented life cycle and checks its answers on the way:

    creator = Creator.of(operator, device="cuda")
    engine = creator.define(fields).build([Tensor("float32", (64, 8), low=(1, 8))])
    context = creator.load(engine).attach()
    context.enqueue(engine, [(5, 8)], [x_address], [y_address], workspace_address, stream)

On "cuda" it uses the library file's own entry points. On "cpu", where TensorRT never runs, it
wraps the library's operator in its own copy of the same adapter.
"""

from __future__ import annotations

import ctypes as c
import os
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opweld._native._core import Error
from opweld.library import Operator
from opweld.tape import Arithmetic, Opcode, Step, Tape
from opweld.tensorrt import _calls, identity
from opweld.tensorrt._calls import TYPES, Refusal, ask, call
from opweld.tensorrt.fields import Field

__all__ = ["Creator", "Engine", "Plugin", "Refusal", "Tensor"]

Shape = tuple[int, ...]
LINEAR, VECTORIZED, CHANNELS_LAST = 0, 3, 8  # TensorFormat's kLINEAR, kCHW4 and kHWC
_BUILD, _RUNTIME = 0, 1


@dataclass(frozen=True)
class Tensor:
    """A type and a shape; with `low`, every shape from that up to `shape`."""

    dtype: str
    shape: Shape
    low: Shape | None = None
    format: int = LINEAR

    @property
    def least(self) -> Shape:
        return self.shape if self.low is None else self.low

    def describe(self) -> _calls.Descriptor:
        return _calls.describe(self.dtype, self.least, self.shape, self.format)


def _tensors(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> _calls.Tensors:
    return _calls.tensors([t.describe() for t in inputs], [t.describe() for t in outputs])


@dataclass(frozen=True)
class Engine:
    """All that outlives the build. It can be pickled."""

    identity: tuple[str, str, str]
    inputs: tuple[Tensor, ...]
    output_types: tuple[str, ...]
    expressions: Tape  # what the plugin asked of the expression builder
    workspace_bytes: int = 0
    saved: tuple[Field, ...] = ()

    def outputs(self, shapes: Sequence[Shape]) -> list[Tensor]:
        """For inputs of these shapes. An extent that depends on the data is its bound."""
        found = self.expressions.evaluate(self.identity[0], shapes, Arithmetic())
        return [Tensor(*pair) for pair in zip(self.output_types, found, strict=True)]

    def size_tensor(self, output: int) -> int | None:
        """The output that holds this output's true first extent."""
        for index in self.expressions.outputs[output][:1]:
            step = self.expressions.steps[index]
            if step.opcode == Opcode.MAX and step.value > 0:
                return step.value - 1
        return None


class Plugin:
    """One IPluginV3, which is deleted with this object."""

    def __init__(self, handle: c.c_void_p, creator: Creator) -> None:
        self.handle = handle
        self.creator = creator
        self._bound: _calls.Arguments | None = None
        weakref.finalize(self, _calls.function("destroy_plugin"), handle)

    def clone(self) -> Plugin:
        return Plugin(ask("clone", c.c_void_p, self.handle), self.creator)

    def attach(self) -> Plugin:
        """The copy that one execution context runs."""
        return Plugin(ask("attach", c.c_void_p, self.handle), self.creator)

    def save(self) -> tuple[Field, ...]:
        return tuple(ask("save", c.POINTER(_calls.Fields), self.handle).contents.copy())

    def timing_cache_id(self) -> bytes | None:
        found: bytes | None = ask("timing_cache_id", c.c_char_p, self.handle).value
        return found

    def supports(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        """Asks position by position, as TensorRT does, and stops at the first no."""
        tensors = _tensors(inputs, outputs)
        positions = range(len(inputs) + len(outputs))
        return all(ask("supports", c.c_bool, self.handle, tensors, p).value for p in positions)

    def configure(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> int:
        """Returns the size of the workspace."""
        tensors = _tensors(inputs, outputs)
        call("configure", self.handle, tensors)
        return int(ask("workspace", c.c_size_t, self.handle, tensors).value)

    def infer(self, inputs: Sequence[Tensor]) -> Engine:
        """The types and shapes of the outputs."""
        count = ask("output_count", c.c_int32, self.handle).value
        tensors = _tensors(inputs, [Tensor("float32", ())] * count)
        call("output_types", self.handle, tensors)
        first = c.POINTER(_calls.Step)()
        length = ask("output_shapes", c.c_size_t, self.handle, tensors, c.byref(first)).value
        outputs = tensors.all[len(inputs) : len(inputs) + count]
        steps = tuple(Step(Opcode(s.opcode), s.a, s.b, s.value, "") for s in first[:length])
        tape = Tape(steps, tuple(output.dims.shape() for output in outputs), (), ())
        types = tuple(TYPES[output.type] for output in outputs)
        engine = Engine(self.creator.identity, tuple(inputs), types, tape)
        for size in filter(None, map(engine.size_tensor, range(count))):
            if tape.outputs[size] != () or types[size] not in ("int32", "int64"):
                raise Error("the plugin broke a rule: a size tensor is a 0-d int32 or int64")
        return engine

    def build(self, inputs: Sequence[Tensor]) -> Engine:
        """The build phase, for one profile. Like TensorRT's builder, it works on clones."""
        inferring = self.clone()
        engine = inferring.infer(inputs)
        # The safety runtime's profiles are static: it is configured for each end of the range.
        ends = [[t.least for t in inputs], [t.shape for t in inputs]]
        least, most = map(engine.outputs, ends)
        if self.creator.safety:
            profiles = [(_at(inputs, shapes), engine.outputs(shapes)) for shapes in ends]
        else:
            ranges = [replace(b, low=a.shape) for a, b in zip(least, most, strict=True)]
            profiles = [(list(inputs), ranges)]
        configuring = inferring.clone()
        del inferring
        sizes = []
        for profile in profiles:
            supported = configuring.supports(*profile)
            sizes.append(configuring.configure(*profile))
            if not supported:
                raise Error("the plugin broke a rule: it must support the types that it inferred")
        return replace(engine, workspace_bytes=max(sizes), saved=configuring.clone().save())

    def bind(
        self,
        tensors: tuple[Sequence[Tensor], Sequence[Tensor]],
        inputs: Sequence[int],
        outputs: Sequence[int],
        workspace: int = 0,
        stream: int = 0,
    ) -> None:
        """Set the descriptors and addresses for `run`. Nothing checks the addresses."""
        if [len(side) for side in tensors] != [len(inputs), len(outputs)]:
            raise Error("expected one address for each tensor")
        self._bound = _calls.Arguments(
            _calls.addresses(inputs), _calls.addresses(outputs), workspace, stream
        )
        call("bind", self.handle, _tensors(*tensors), self._bound)

    def run(self, *, shape_change: bool = True, enqueue: bool = True, times: int = 1) -> None:
        """onShapeChange, where the runtime has it, and then enqueue."""
        if self._bound is None:
            raise Error("expected `bind` before `run`")
        call("run", self.handle, shape_change, enqueue, times)

    def change_shapes(self, times: int) -> None:
        """onShapeChange for the shapes that were bound before, and then for the latest again."""
        call("change_shapes", self.handle, times)

    def enqueue(
        self,
        engine: Engine,
        shapes: Sequence[Shape],
        inputs: Sequence[int],
        outputs: Sequence[int],
        workspace: int = 0,
        stream: int = 0,
    ) -> None:
        """Run on raw addresses. The workspace has the engine's `workspace_bytes`."""
        for shape, tensor in zip(shapes, engine.inputs, strict=True):
            if len(shape) != len(tensor.shape) or not all(
                a <= n <= b for a, n, b in zip(tensor.least, shape, tensor.shape, strict=True)
            ):
                raise Error(f"expected a shape from {tensor.least} to {tensor.shape}, got {shape}")
        tensors = (_at(engine.inputs, shapes), engine.outputs(shapes))
        self.bind(tensors, inputs, outputs, workspace, stream)
        self.run()


def _at(profile: Sequence[Tensor], shapes: Sequence[Shape]) -> list[Tensor]:
    return [replace(t, shape=tuple(s), low=None) for t, s in zip(profile, shapes, strict=True)]


class Creator:
    """The creator that a library file has for a (name, version, namespace)."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        identity: tuple[str, str, str],
        *,
        device: str = "cuda",
        safety: bool = False,
    ) -> None:
        if device not in ("cpu", "cuda"):
            raise Error(f"the device must be 'cpu' or 'cuda', got {device!r}")
        self.identity = identity
        self.safety = safety
        name, version, namespace = (part.encode() for part in identity)
        file = os.fsencode(os.path.abspath(path))
        self._request = _calls.Request(file, namespace, name, version, safety, device == "cpu")
        self._handle = ask("find", c.c_void_p, self._request)
        weakref.finalize(self, _calls.function("destroy_creator"), self._handle)

    @classmethod
    def of(cls, operator: Operator, *, device: str = "cuda", safety: bool = False) -> Creator:
        return cls(operator.library.path, identity(operator), device=device, safety=safety)

    def field_names(self) -> list[str]:
        declared = ask("field_names", c.POINTER(_calls.Fields), self._handle).contents
        return [field.name for field in declared.copy()]

    def define(self, fields: Sequence[Field] = ()) -> Plugin:
        """A plugin for the build phase. `opweld.tensorrt.fields.encode` makes the fields."""
        return self._create(fields, _BUILD)

    def load(self, engine: Engine) -> Plugin:
        """A plugin for the runtime phase, from nothing but the saved fields."""
        return self._create(engine.saved, _RUNTIME)

    def validate(
        self, saved: Sequence[Field], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        """Ask the safety runtime's plugin checker."""
        call("validate", self._request, _tensors(inputs, outputs), _calls.collect(saved))

    def _create(self, fields: Sequence[Field], phase: int) -> Plugin:
        # The data is wiped afterwards, which exposes a plugin that kept a pointer to it.
        lent = [field._replace(data=field.data.copy()) for field in fields]
        handle = ask("create", c.c_void_p, self._handle, _calls.collect(lent), phase)
        for field in lent:
            field.data.view("uint8").fill(0xFF)
        return Plugin(handle, self)
