// Operators with one deliberate fault each, for the tests of `opweld check`. Unless the fault is in
// the definition, the reference is right and a kernel is wrong.
#pragma once

#include <opweld/op.hpp>
#include <vector>

// What the faulty kernels are meant to compute: each row's running sums.
struct Scan {
  static constexpr opweld::About about{.independent = true};
  opweld::In<float> x{"x", "[..., n]"};
  opweld::Out<float> y{"y", "[..., n]"};
  opweld::Attr<float> scale{"scale", 1.0F};
  opweld::Workspace<float> sums{"[..., n]"};
  opweld::Dim rows{"..."}, n{"n"};

  OPWELD_HD void row(int64_t index, int64_t length, float factor) const {
    float sum = 0;
    for (int64_t i = index * n; i < index * n + length; ++i) {
      sum += x[i];
      y[i] = sum * factor;
    }
  }
  void reference() const {
    for (int64_t index = 0; index < rows; ++index) row(index, n, scale);
  }
};

// An operator that differs from `Base` only in its name and its kernels.
#define FAULTY(Name, Base) \
  struct Name : Base {};   \
  OPWELD_OP(Name, "faulty")

// Those with a CUDA kernel.
FAULTY(RightOnGpu, Scan);
FAULTY(UsesDefaultStream, Scan);
FAULTY(ClearsOnDefaultStream, Scan);
FAULTY(WaitsForStream, Scan);
FAULTY(AllocatesOnGpu, Scan);
FAULTY(OverrunsOnGpu, Scan);
FAULTY(LoadsWideOnGpu, Scan);
FAULTY(FaultsOnGpu, Scan);
FAULTY(HangsOnGpu, Scan);
FAULTY(ExceedsGridLimit, Scan);
FAULTY(SharesDeviceGlobal, Scan);
FAULTY(AddsAtomically, Scan);
