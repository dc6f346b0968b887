"""PyTorch. Importing this registers the built-in operators as `torch.ops.opweld.*`."""

from opweld.library import builtin
from opweld.torch._adapter import Error
from opweld.torch._register import register

__all__ = ["Error", "ops", "register"]

ops = register(builtin())
