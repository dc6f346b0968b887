"""Golden data: for each config a list of cases, with tensors as Polygraphy writes them."""

from __future__ import annotations

import base64
import io
import json
import tokenize
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opweld.check.engines import Array
from opweld.formats.documents import Entry, read_json

MOST_BYTES = 1 << 28


class GoldenCase(NamedTuple):
    inputs: dict[str, Array]
    attributes: dict[str, Any]  # numbers, text, lists and arrays
    outputs: dict[str, Array]


def write_golden(configs: Mapping[str, Sequence[GoldenCase]]) -> str:
    def encode(array: Array) -> dict[str, str]:
        # A .npy file has no bfloat16, and a float32 holds one exactly.
        file = io.BytesIO()
        np.save(file, array.astype(np.float32) if array.dtype.name == "bfloat16" else array)
        return {"array": base64.b64encode(file.getvalue()).decode(), "polygraphy_class": "ndarray"}

    content = {name: [case._asdict() for case in cases] for name, cases in configs.items()}
    return json.dumps(content, default=encode, indent=4) + "\n"


def read_golden(path: Path) -> dict[str, list[GoldenCase]]:
    root = read_json(path, MOST_BYTES)
    configs = {name: [_case(case) for case in cases] for name, cases in root.items()}
    if not any(configs.values()):
        raise root.expected("at least one case")
    return configs


def _case(entry: Entry) -> GoldenCase:
    inputs, outputs = (
        {n: _array(e) for n, e in entry[key].items()} for key in ("inputs", "outputs")
    )
    if not outputs:
        raise entry["outputs"].expected("at least one output")
    attributes = {
        name: _array(item) if isinstance(item.value, dict) else item.value
        for name, item in entry["attributes"].items()
    }
    return GoldenCase(inputs, attributes, outputs)


def _array(entry: Entry) -> Array:
    text = entry["array"].text()
    try:
        content = io.BytesIO(base64.b64decode(text))
        array = np.lib.format.read_array(content, allow_pickle=False)
    except (
        ValueError,
        TypeError,
        SyntaxError,
        tokenize.TokenError,
        OverflowError,
        MemoryError,
    ) as error:
        raise entry["array"].fault(f"expected a .npy file of numbers in base64: {error}") from None
    if array.dtype.kind not in "biuf":
        raise entry["array"].fault(f"expected numbers, got {array.dtype}")
    return np.asarray(array, array.dtype.name, order="C")
