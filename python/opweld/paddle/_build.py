"""Compiles a source against the installed Paddle."""

from __future__ import annotations

import sysconfig
from pathlib import Path

import paddle
from paddle.utils.cpp_extension.extension_utils import find_paddle_includes

from opweld._native import PREFIX
from opweld.build import INCLUDE, cached, find_compiler, identify, prerequisites, run_tool

HOSTS = PREFIX / "share" / "opweld" / "hosts"

_LIBRARIES = Path(paddle.sysconfig.get_lib())
_CORE = Path(paddle.base.libpaddle.__file__)


def compile_flags() -> list[str]:
    cuda = paddle.is_compiled_with_cuda() and not paddle.is_compiled_with_rocm()
    flags = ["-std=c++20", "-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-fopenmp"]
    flags += ["-DPADDLE_WITH_CUSTOM_KERNEL", f"-I{INCLUDE}", f"-I{HOSTS}"]
    flags += ["-DPADDLE_WITH_CUDA"] if cuda else []
    folders = [*find_paddle_includes(cuda), sysconfig.get_path("include")]
    return flags + [f"-isystem{folder}" for folder in folders]


def link_flags() -> list[str]:
    # A second OpenMP runtime would have threads and settings of its own.
    openmp = _LIBRARIES / "libiomp5.so"
    libraries = [_CORE, *sorted(_LIBRARIES.glob("libphi*.so")), *_LIBRARIES.glob("libcommon.so")]
    return [*map(str, libraries), str(openmp) if openmp.exists() else "-fopenmp", "-ldl"]


def build(source: Path) -> Path:
    """The shared library, in the cache. It loads only where Paddle has been imported."""
    compiler = find_compiler()
    compiling, linking = compile_flags(), link_flags()

    def make(library: Path) -> set[Path]:
        code, rules = library.with_suffix(".o"), library.with_suffix(".d")
        what = f"building {source.name} for Paddle {paddle.__version__}"
        depend = ["-MMD", "-MF", str(rules), "-MT", "o"]
        run_tool([*compiler, *compiling, *depend, "-c", source, "-o", code], what)
        run_tool([*compiler, "-shared", code, *linking, "-o", library], what)
        return prerequisites(rules)

    key = [
        identify(compiler[0]),
        identify(str(_CORE)),
        *compiler,
        *compiling,
        *linking,
        str(source),
    ]
    return cached(f"libopweld_paddle_{source.stem}.so", key, make)
