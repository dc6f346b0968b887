"""The compilers, engines and GPUs of this machine. No engine is imported: that takes seconds."""

from __future__ import annotations

import importlib.metadata
import re
import subprocess
from collections.abc import Sequence

import opweld
from opweld import build

MISSING = "not found"

# The names under which each engine is distributed.
_PACKAGES = {
    "torch": r"torch",
    "onnxruntime": r"onnxruntime(-(gpu|openvino|rocm|migraphx|training))?",
    "tensorrt": r"tensorrt(-lean)?(-cu\d+(-bindings)?)?",
    "paddle": r"paddlepaddle(-gpu)?",
    "jax": r"jax(-cuda\d+-plugin)?",
}


def survey(libraries: Sequence[opweld.Library]) -> dict[str, str]:
    found = {"opweld": f"{opweld.__version__} ({opweld.cmake_prefix()})"}
    try:
        found["C++ compiler"] = _describe_tool(build.find_compiler())
    except opweld.Error:
        found["C++ compiler"] = f"{MISSING}; set CXX to build operators"
    nvcc = build.find_nvcc()
    found["nvcc"] = _describe_tool([nvcc]) if nvcc else f"{MISSING}; set CUDACXX for CUDA kernels"
    found["GPUs"] = _count_gpus(libraries)
    installed = {
        re.sub(r"[-_.]+", "-", package.name).lower(): package.version
        for package in importlib.metadata.distributions()
        if "Name" in package.metadata
    }
    for engine in opweld.ENGINES:
        names = sorted(name for name in installed if re.fullmatch(_PACKAGES[engine], name))
        found[engine] = ", ".join(f"{name} {installed[name]}" for name in names) or MISSING
    return found


def _describe_tool(command: Sequence[str]) -> str:
    try:
        done = subprocess.run(
            [*command, "--version"],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=20,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        return f"{command[0]} does not run: {error}"
    version = next((line for line in done.stdout.splitlines() if re.search(r"\d\.\d", line)), "")
    return f"{version.strip()} ({command[0]})"


def _count_gpus(libraries: Sequence[opweld.Library]) -> str:
    for library in libraries:
        if library.native.cuda is not None:
            return str(library.native.cuda.device_count() or "none")
    return "unknown, since no library here has CUDA code"
