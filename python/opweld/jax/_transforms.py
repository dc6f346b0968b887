"""What grad, vmap and sharding do with a call.

Each wraps the next. Lists of inputs have None for an absent one.
"""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence
from typing import Any, get_args

import jax
import jax.numpy as jnp
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import NamedSharding, PartitionSpec

from opweld._functions import Function, all_inputs
from opweld._native._core import Error
from opweld.jax._ffi import Call
from opweld.tape import Tape


def traceable(call: Call) -> Function:
    schema = call.schema
    run = jax.custom_jvp(functools.partial(_batched, call))

    @run.defjvp  # type: ignore[untyped-decorator]
    def _refuse(*_: Any) -> None:
        raise Error(
            f"{schema.name}: an inference operator has no derivative; give it one with "
            "jax.custom_vjp, or pass its inputs through jax.lax.stop_gradient"
        )

    def function(*inputs: Any) -> Any:
        arrays = all_inputs(schema, inputs)
        for tensor, x in zip(schema.inputs, arrays, strict=True):
            # Before Python 3.12, a union would not ask jax.Array whether a tracer is one.
            if x is not None and not isinstance(x, get_args(jax.typing.ArrayLike)):
                raise Error(
                    f"{schema.name}: input '{tensor.name}' must be an array, got {type(x).__name__}"
                )
        outputs = run([x if x is None else jnp.asarray(x) for x in arrays])
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    function.__name__ = function.__qualname__ = schema.snake_name
    return function


def _independent(call: Call, shapes: Sequence[Any]) -> tuple[int, list[bool]]:
    """How many leading dimensions are independent, and which inputs have them. All outputs do."""
    tape = Tape.trace(call.instance, shapes)
    leads = [
        call.schema.independent and shape is not None and rank >= 0
        for shape, rank in zip(shapes, tape.leading_inputs, strict=True)
    ]
    return tape.leading_outputs[0] if any(leads) else 0, leads


def _batched(call: Call, inputs: list[Any]) -> Any:
    function = jax.custom_batching.custom_vmap(functools.partial(_sharded, call))
    function.def_vmap(functools.partial(_vmap_rule, call))
    return function(inputs)


def _vmap_rule(call: Call, size: Any, in_batched: list[list[bool]], inputs: list[Any]) -> Any:
    mapped = {i: x for i, x in enumerate(inputs) if in_batched[0][i]}
    if whole := _as_one_call(call, size, inputs, mapped):
        outputs = _batched(call, whole)
    else:
        outputs = jax.lax.map(
            lambda item: _batched(call, [item.get(i, x) for i, x in enumerate(inputs)]), mapped
        )
    return outputs, [True] * len(outputs)


def _as_one_call(
    call: Call, size: Any, inputs: list[Any], mapped: Container[int]
) -> list[Any] | None:
    """The inputs with the batch as one more independent dimension, if it can be one."""
    items: list[Any] = [x if x is None else x.shape[i in mapped :] for i, x in enumerate(inputs)]
    _, leads = _independent(call, items)
    if any(i in mapped and not lead for i, lead in enumerate(leads)):
        return None
    shapes = [(size, *item) if lead else item for item, lead in zip(items, leads, strict=True)]
    try:
        Tape.trace(call.instance, shapes)
    except Error:  # a tensor would have too many dimensions
        return None
    return [x if x is None else jnp.broadcast_to(x, s) for x, s in zip(inputs, shapes, strict=True)]


def _sharded(call: Call, inputs: list[Any]) -> Any:
    """Each device runs on its part of the independent dimensions. Anything else is replicated."""
    call.output_types(inputs)  # refuses a missing input or a wrong type before anything else
    rank, leads = _independent(call, [None if x is None else x.shape for x in inputs])
    given = [i for i, x in enumerate(inputs) if x is not None]
    operands = [inputs[i] for i in given]
    leads = [leads[i] for i in given]
    count = len(inputs)

    def local(*arrays: Any) -> list[Any]:
        placed = dict(zip(given, arrays, strict=True))
        return call([placed.get(i) for i in range(count)])

    def specs(shardings: Sequence[Any]) -> tuple[list[PartitionSpec], PartitionSpec]:
        """For the operands and the outputs, after the first operand whose leading part is split."""
        heads = [tuple(s.spec)[:rank] for s, lead in zip(shardings, leads, strict=True) if lead]
        split = PartitionSpec(*next((head for head in heads if any(head)), ()))
        return [split if lead else PartitionSpec() for lead in leads], split

    def partition(mesh: Any, arguments: Any, results: Any) -> Any:
        wanted, split = specs([x.sharding for x in arguments])
        shardings = tuple(NamedSharding(mesh, spec) for spec in wanted)
        return mesh, local, [NamedSharding(mesh, split)] * len(results), shardings

    def automatic(*arrays: Any) -> Any:
        # XLA replicates a plain custom call. Inside shard_map, JAX gives `partition` no mesh.
        if rank == 0 or jax.sharding.get_abstract_mesh().manual_axes:
            return local(*arrays)
        partitioned = custom_partitioning(local)
        partitioned.def_partition(partition, sharding_rule=functools.partial(_factors, rank, leads))
        return partitioned(*arrays)

    # On a mesh's explicit axes, the types say how arrays are split. On the others, XLA decides.
    shardings = [jax.typeof(x).sharding for x in operands]
    mesh = next((s.mesh for s in shardings if s.mesh.explicit_axes), None)
    if mesh is None:
        return automatic(*operands)
    result = NamedSharding(mesh, specs(shardings)[1])
    return jax.sharding.auto_axes(automatic, axes=mesh.explicit_axes, out_sharding=result)(
        *operands
    )


def _factors(rank: int, leads: list[bool], _mesh: Any, operands: Any, results: Any) -> Any:
    """Shardy's rule: the leading dimensions are shared, and every other one stands alone."""
    whole: list[str] = []

    def describe(tensor: Any, lead: bool = True) -> str:
        shared = [f"b{axis}" for axis in range(rank * lead)]
        own = [f"n{len(whole) + axis}" for axis in range(tensor.rank - len(shared))]
        whole.extend(own)
        return " ".join(shared + own)

    rule = f"{', '.join(map(describe, operands, leads))} -> {', '.join(map(describe, results))}"
    return rule, {"need_replication_factors": tuple(whole)}
