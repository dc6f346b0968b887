// Operators with the names and attributes that `opweld doctor` must warn about.
#include <opweld/op.hpp>

// ONNX has a Relu too.
struct Relu {
  opweld::In<float> x{"x", "[n]"};
  opweld::Out<float> y{"y", "[n]"};
  opweld::Attr<int64_t> floor{"floor", 0};

  void reference() const {
    const auto least = static_cast<float>(*floor);
    for (int64_t i = 0; i < y.size(); ++i) y[i] = x[i] > least ? x[i] : least;
  }
};
OPWELD_OP(Relu, "shadows");
