"""The inputs on which a model is checked and timed."""

from __future__ import annotations

import itertools
import math
import re
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from opweld import Error
from opweld.doctor.graph import Tensor

Feed = dict[str, Any]

BATCHES = (1, 8)
MOST_SAMPLES = 16
MOST_ELEMENTS = 1 << 30
_DRAWN = re.compile(r"bool|float(16|32|64)|u?int(8|16|32|64)")


def describe(feed: Feed) -> str:
    return (
        ", ".join(f"{name}: {x.dtype.name}{list(x.shape)}" for name, x in feed.items())
        or "no inputs"
    )


def read(path: Path) -> Feed:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            feed = {name: np.asarray(arrays[name]) for name in arrays.files}
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise Error(f"expected arrays from numpy.savez, and {path} is not that: {error}") from None
    # ONNX Runtime would read the other byte order as its own.
    return {name: x.astype(x.dtype.newbyteorder("="), copy=False) for name, x in feed.items()}


def draw(graph: onnx.GraphProto, dims: Sequence[str]) -> list[Feed]:
    """Seeded random inputs, for each combination of the sizes in `dims`."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = {value.name: _declared(value) for value in graph.input if value.name not in weights}
    shapes = [shape for _, shape in inputs.values()]
    names = dict.fromkeys(dim for shape in shapes for dim in shape if isinstance(dim, str))
    given: dict[str, list[int]] = {}
    for name, listed in map(_parse, dims):
        given[name] = list(dict.fromkeys(given.get(name, []) + listed))
    for name in given.keys() - names:
        known = ", ".join(map(repr, names)) or "none"
        raise Error(f"the model has no dynamic dimension {name!r}; it has {known}")
    batches = {shape[0] for shape in shapes if shape} & (names.keys() - given)
    if missing := [name for name in names if name not in given and name not in batches]:
        options = " ".join(f"--dim {name}=N" for name in missing)
        raise Error(f"what is faster depends on the sizes; give {options}, or --inputs FILE.npz")

    choices = [BATCHES if batches else BATCHES[:1], *given.values()]
    if (count := math.prod(map(len, choices))) > MOST_SAMPLES:
        raise Error(f"--dim may give up to {MOST_SAMPLES} combinations of sizes, got {count}")
    random, feeds = np.random.default_rng(0), []
    for batch, *extents in itertools.product(*choices):
        sizes = dict.fromkeys(batches, batch) | dict(zip(given, extents, strict=True))
        feeds.append({name: _array(name, *spec, sizes, random) for name, spec in inputs.items()})
    return feeds


def _parse(option: str) -> tuple[str, list[int]]:
    name, _, sizes = option.rpartition("=")
    if not name or not re.fullmatch(r"\s*[1-9]\d{0,9}\s*(,\s*[1-9]\d{0,9}\s*)*", sizes):
        raise Error(f"--dim must be like batch=1,8, with sizes from 1, got {option!r}")
    return name.strip(), list(map(int, sizes.split(",")))


def _declared(value: onnx.ValueInfoProto) -> tuple[str, list[int | str]]:
    """A dynamic dimension without a name goes by its input and axis, as `x:2`."""
    tensor = Tensor.of_type(value.type)
    if tensor.shape is None or tensor.dtype is None or not _DRAWN.fullmatch(tensor.dtype):
        fault = "unknown rank" if tensor.shape is None else f"type {tensor.dtype}"
        raise Error(f"cannot make up input {value.name!r} of {fault}; give --inputs FILE.npz")
    # Protobuf gives bytes for a name that is not UTF-8.
    names = (str(dim.dim_param) for dim in value.type.tensor_type.shape.dim)
    return tensor.dtype, [
        extent if extent >= 0 else name if name not in ("", "?") else f"{value.name}:{axis}"
        for axis, (extent, name) in enumerate(zip(tensor.shape, names, strict=True))
    ]


def _array(
    name: str,
    dtype: str,
    dims: Sequence[int | str],
    sizes: Mapping[Any, int],
    random: np.random.Generator,
) -> Any:
    shape = [dim if isinstance(dim, int) else sizes[dim] for dim in dims]
    if math.prod(max(extent, 1) for extent in shape) > MOST_ELEMENTS:
        raise Error(f"input {name!r} may have up to {MOST_ELEMENTS} elements, got {shape}")
    if dtype.startswith("float"):
        return random.standard_normal(shape, np.float32).astype(dtype, copy=False)
    # Bytes are pixels. Wider integers are indices or masks, for which 0 and 1 are always valid.
    return random.integers(256 if dtype.endswith("int8") else 2, size=shape, dtype=np.uint8).astype(
        dtype
    )
