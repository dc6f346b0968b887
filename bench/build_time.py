"""Seconds to build and load a one-file CPU operator from nothing, beside PyTorch's builder."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import torch
from torch.utils import cpp_extension

import opweld

DEFINITION = Path(__file__).resolve().parent.parent / "examples" / "row_mean" / "row_mean.hpp"

# The same operator, for the same types.
TORCH_SOURCE = """
at::Tensor row_mean(const at::Tensor& given, double scale) {
  const at::Tensor x = given.contiguous();
  std::vector<int64_t> shape = x.sizes().vec();
  const int64_t n = std::exchange(shape.back(), 1);
  at::Tensor y = x.new_empty(shape);
  AT_DISPATCH_SWITCH(x.scalar_type(), "row_mean", CASES([&] {
    const scalar_t* from = x.const_data_ptr<scalar_t>();
    scalar_t* to = y.data_ptr<scalar_t>();
    for (int64_t row = 0; row < y.numel(); ++row) {
      float sum = 0;
      for (int64_t i = 0; i < n; ++i) sum += from[row * n + i];
      to[row] = sum / n * scale;
    }
  }));
  return y;
}
TORCH_LIBRARY(DOMAIN, m) { m.def("row_mean(Tensor x, float scale) -> Tensor", row_mean); }
"""
CASES = """
#define CASES(...) \\
  AT_DISPATCH_CASE(at::kFloat, __VA_ARGS__) AT_DISPATCH_CASE_REDUCED_FLOATING_TYPES(__VA_ARGS__)
"""
HEADERS = {
    "torch/extension.h": ["torch/extension.h"],
    "fewest headers": ["ATen/core/Tensor.h", "ATen/Dispatch.h", "torch/library.h"],
}


def with_opweld(folder):
    os.environ["OPWELD_CACHE"] = str(folder / "cache")
    source = folder / "row_mean.cpp"
    source.write_text(DEFINITION.read_text())
    return opweld.load(source).ops.row_mean


def with_torch(folder, headers):
    domain = folder.name  # PyTorch takes each name only once
    source = folder / "row_mean.cpp"
    includes = "".join(f"#include <{header}>\n" for header in headers)
    source.write_text(includes + CASES + TORCH_SOURCE.replace("DOMAIN", domain))
    cpp_extension.load(
        domain, [str(source)], ["-O3"], build_directory=str(folder), is_python_module=False
    )
    return getattr(torch.ops, domain).row_mean


def seconds(build, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        row_mean = build(Path(folder), *arguments)
        taken = time.perf_counter() - start

    assert row_mean(torch.tensor([1.0, 3.0]), scale=2.0).item() == 4
    return taken


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    builds = {"opweld.load": (with_opweld,)}
    builds |= {f"cpp_extension.load, {name}": (with_torch, HEADERS[name]) for name in HEADERS}
    rounds = [
        {name: seconds(*build) for name, build in builds.items()}
        for _ in range(parser.parse_args().rounds)
    ]
    best = {name: min(times[name] for times in rounds) for name in builds}
    for name, taken in best.items():
        print(f"{name:40} {taken:6.2f} s {taken / best['opweld.load']:6.1f}x")


if __name__ == "__main__":
    main()
