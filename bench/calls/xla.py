"""JAX on the CPU. Each call waits for its result."""

import ctypes
import functools
from pathlib import Path

import jax

import opweld
import opweld.jax
from calls import CHAIN
from opweld.build import cached, find_compiler, run_tool


def build_by_hand():
    source = Path(__file__).with_name("xla_native.cpp")
    flags = [
        "-std=c++17",
        "-O3",
        "-DNDEBUG",
        "-shared",
        "-fPIC",
        f"-isystem{jax.ffi.include_dir()}",
    ]

    def make(library):
        run_tool([*find_compiler(), *flags, source, "-o", library], f"compiling {source}")
        return [source]

    return ctypes.CDLL(str(cached("libby_hand.so", [jax.__version__, *flags], make)))


def functions():
    features = opweld.load(Path(opweld.cmake_prefix()) / "testing" / "libfeatures.so")
    jax.ffi.register_ffi_target("by_hand_twice", jax.ffi.pycapsule(build_by_hand().by_hand_twice))
    return {
        "opweld": opweld.jax.register(features).twice,
        "hand-written FFI handler": jax.jit(lambda x: jax.ffi.ffi_call("by_hand_twice", x)(x)),
        "jax.pure_callback": jax.jit(lambda x: jax.pure_callback(lambda x: x + x, x, x)),
        "built-in add": jax.jit(lambda x: x + x),
    }


def waiting(function):
    x = jax.device_put(jax.numpy.ones(8), jax.devices("cpu")[0])
    return lambda: function(x).block_until_ready()


def contenders():
    return {name: waiting(function) for name, function in functions().items()}


def jit_contenders():
    """The same calls from inside the caller's own jit, where no Python of opweld's runs."""
    return {name: waiting(jax.jit(function)) for name, function in functions().items()}


def chain_contenders():
    """XLA would fuse its own additions into one."""

    def chain(function, x):
        for _ in range(CHAIN):
            x = function(x)
        return x

    jax.config.update("jax_cpu_enable_async_dispatch", False)  # or a second thread is timed too
    found = functions()
    return {
        name: waiting(jax.jit(functools.partial(chain, found[name])))
        for name in ("opweld", "hand-written FFI handler")
    }
