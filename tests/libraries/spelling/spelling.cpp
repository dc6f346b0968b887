// Names and defaults that are awkward to write in PyTorch's schemas.
#include <limits>
#include <opweld/op.hpp>

struct Awkward {
  opweld::In<float> in{"in", "[n]", {.optional = true}};
  opweld::In<float> self{"self", "[n]"};
  opweld::Out<double> y{"y", "[6]"};
  opweld::Attr<double> lambda{"lambda", -1e-300};
  opweld::Attr<double> limit{"limit", std::numeric_limits<double>::infinity()};
  opweld::Attr<std::string_view> text{"text", "\") -> \\"};
  opweld::Attr<int64_t> least{"least", -(int64_t{1} << 53)};
  opweld::Attr<opweld::Floats> reals{"reals", {1e30, -2}};

  // Reports what arrived.
  void reference() const {
    y[0] = in.given() ? in[0] : self[0];
    y[1] = lambda;
    y[2] = limit;
    y[3] = static_cast<double>((*text).size());
    y[4] = static_cast<double>(least);
    y[5] = 1;
    for (const double real : reals) y[5] *= real;
  }
};
OPWELD_OP(Awkward, "spelling");
