"""PyTorch. Importing this registers the built-in operators as `torch.ops.opweld.*`."""

from opweld.library import builtin
from opweld.torch._accelerate import accelerate, replaced
from opweld.torch._adapter import Error
from opweld.torch._register import register

__all__ = ["Error", "accelerate", "ops", "register", "replaced"]

ops = register(builtin())
