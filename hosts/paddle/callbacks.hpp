// Registers an operator with Paddle. It is all in headers, since Paddle's C++ ABI makes
// every user compile it against their own Paddle. A source that registers one operator is:
//
//   opweld::hosts::PaddleOperator& row_mean() {
//     static const auto library = opweld::Library::open("librow_mean.so");
//     static opweld::hosts::PaddleOperator op(library, library.op("RowMean"));
//     return op;
//   }
//   static auto builder =
//   opweld::hosts::PaddleCallbacks::of<row_mean>().declare("acme_row_mean_v1");
#pragma once

#include <paddle/common/enforce.h>

#include "operator.hpp"

namespace opweld::hosts {

// Paddle's callbacks have no user pointer, so each operator needs its own: `get` tells them apart.
class PaddleCallbacks {
 public:
  template <PaddleOperator& (*get)()>
  static constexpr PaddleCallbacks of() {
    using Op = PaddleOperator;
    PaddleCallbacks made;
    made.get_ = get;
    made.run = [](auto* call) { guarded(get, &Op::run, *call); };
    made.run_backward = [](auto* call) { guarded(get, &Op::run_backward, *call); };
    made.infer_shapes = [](const auto& shapes, const auto&, const auto& attributes) {
      return guarded(get, &Op::infer_shapes, shapes, attributes);
    };
    made.infer_types = [](const auto& types, const auto&, const auto& attributes) {
      return guarded(get, &Op::infer_types, types, attributes);
    };
    return made;
  }

  // What PD_BUILD_OP does. The result is that macro's builder, on which more can be set.
  paddle::OpMetaInfoBuilder declare(const std::string& name) const {
    // Or the second builder would move the record that the first points to.
    paddle::OpMetaInfoMap::Instance()[name].reserve(2);
    paddle::OpMetaInfoBuilder forward(std::string(name), 0);
    get_().declare(forward);
    forward.SetKernelFn(run).SetInferShapeFn(infer_shapes).SetInferDtypeFn(infer_types);
    paddle::OpMetaInfoBuilder backward(std::string(name), 1);
    get_().declare_backward(backward);
    backward.SetKernelFn(run_backward);
    return forward;
  }

  paddle::KernelFunc run = nullptr, run_backward = nullptr;
  paddle::InferShapeFunc infer_shapes = nullptr;
  paddle::InferDtypeFunc infer_types = nullptr;

 private:
  // Python sees a ValueError or a RuntimeError. Out of line, so that each callback is one jump.
  template <class Result, class... Arguments>
  [[gnu::noinline]] static Result guarded(PaddleOperator& (*get)(),
                                          Result (PaddleOperator::*member)(Arguments&...),
                                          Arguments&... arguments) {
    using common::enforce::EnforceNotMet;
    try {
      return (get().*member)(arguments...);
    } catch (const Error& error) {
      throw EnforceNotMet(common::errors::InvalidArgument("%s", error.what()), __FILE__, __LINE__);
    } catch (const std::runtime_error& error) {
      throw EnforceNotMet(common::errors::PreconditionNotMet("%s", error.what()), __FILE__,
                          __LINE__);
    }
  }

  PaddleOperator& (*get_)() = nullptr;
};

}  // namespace opweld::hosts
