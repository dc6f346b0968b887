// ONNX Runtime's C API with exceptions and destructors, in opweld's terms.
#pragma once

#include <memory>
#include <opweld/library.hpp>

#include "api.hpp"

namespace opweld::ort {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

ElementType to_engine(OpweldType type);
OpweldType from_engine(ElementType type);

class Engine : public Api {
 public:
  explicit Engine(const ApiBase& base);

  // n, for ONNX Runtime 1.n.
  uint32_t version() const { return version_; }

  // Both take the status over.
  void check(Status status) const {
    if (status != nullptr) raise(status);
  }
  bool succeeds(Status status) const;

  // The one place where an exception becomes ONNX Runtime's kind of error.
  template <class Body>
  Status guard(const Body& body) const noexcept {
    try {
      body();
      return nullptr;
    } catch (const Error& error) {
      return CreateStatus(ErrorCode::InvalidArgument, error.what());
    } catch (const std::exception& error) {
      return CreateStatus(ErrorCode::Fail, error.what());
    }
  }

  // Calls a function that gives its result through its last parameter.
  template <class Result, class Function, class... Arguments>
  Result get(Function function, Arguments... arguments) const {
    Result result{};
    check(function(arguments..., &result));
    return result;
  }

  OpweldDevice device_of(const OrtMemoryInfo* memory) const;
  // A rank above the limit comes without its extents, for the library to refuse.
  OpweldType describe(const ShapeInfo* info, OpweldShape& shape) const;
  // `shape` may hold the extents, so it must outlive `tensor`.
  void view(const OrtValue* value, OpweldDevice device, OpweldTensor& tensor,
            OpweldShape& shape) const;

 private:
  [[noreturn]] void raise(Status status) const;

  uint32_t version_ = 0;
};

}  // namespace opweld::ort
