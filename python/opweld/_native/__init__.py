"""What the build puts here: the binding, the libraries, the headers and the CMake package."""

from pathlib import Path

PREFIX = Path(__file__).resolve().parent
