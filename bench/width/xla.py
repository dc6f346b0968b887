"""JAX, with both sides in `jit`."""

import math
import os

import jax
import jax.numpy as jnp

import opweld.jax
from width.formulas import Formulas
from width.interface import Interface


class JaxFormulas(Formulas):
    sigmoid = staticmethod(jax.nn.sigmoid)
    softmax = staticmethod(jax.nn.softmax)

    def _pool(self, x, start, combine):
        pads = [(0, 0), (0, 0), (1, 1), (1, 1)]
        return jax.lax.reduce_window(x, start, combine, (1, 1, 3, 3), (1, 1, 2, 2), pads)

    def max_pool(self, x):
        return self._pool(x, -math.inf, jax.lax.max)

    def avg_pool(self, x):
        return self._pool(x, 0.0, jax.lax.add) / 9

    def adaptive_avg_pool(self, x):
        return x.mean((2, 3), keepdims=True)

    def _mixed(self, x, pre):
        """As one loop, which XLA fuses."""
        return self.cast((pre[..., None] * x).sum(1), x)


class Jax(Interface):
    ops = opweld.jax.ops
    own = JaxFormulas(jnp)

    def __init__(self, device):
        super().__init__(device)
        # Several processes share the GPU, and each would take three quarters of it.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        jax.config.update("jax_platforms", device)

    def from_numpy(self, array):
        return jnp.array(array).block_until_ready()

    def compile(self, function, case, inputs):
        return jax.jit(function).lower(*inputs).compile()

    def repeating(self, function, *inputs):
        def call(count):
            for _ in range(count - 1):
                if self.device == "cpu":  # or calls would run side by side
                    self.wait(function(*inputs))
                else:
                    function(*inputs)
            return self.wait(function(*inputs))

        call.compiled = function
        return call

    def wait(self, results):
        (results[0] if isinstance(results, tuple) else results).block_until_ready()
        return results

    def peak_bytes(self, call):
        """By XLA's plan: its threads keep freed memory, which the system would not count."""
        sizes = call.compiled.memory_analysis()
        return sizes.output_size_in_bytes + sizes.temp_size_in_bytes
