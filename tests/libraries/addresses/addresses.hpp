#pragma once

#include <opweld/op.hpp>

// Reports where its tensors lie, to show that nothing copied them: the bytes of x's address, then
// those of y's.
struct Addresses {
  opweld::In<float> x{"x", "[...]"};
  opweld::Out<uint8_t> y{"y", "[8 * lambda]"};
  opweld::Attr<int> count{"lambda", 2, {.doc = "named like a Python keyword", .min = 1, .max = 2}};

  OPWELD_HD void reference() const {
    const void* addresses[] = {x.data(), y.data()};
    for (int64_t i = 0; i < y.size(); ++i) y[i] = reinterpret_cast<const uint8_t*>(addresses)[i];
  }
};
OPWELD_OP(Addresses, "addresses");
