// Attribute values and tensor views, as C++ callers write them.
#pragma once

#include <opweld/abi.h>

#include <initializer_list>
#include <opweld/error.hpp>
#include <opweld/fields.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace opweld {

// A named attribute value that owns its data: {"scale", 2.0}, {"pads", {1, 1}}, {"mode", "max"}.
struct Value {
  std::string name;
  OpweldKind kind = OPWELD_KIND_INT;
  std::vector<int64_t> ints;
  std::vector<double> floats;
  std::string text;

  Value() = default;
  template <class T>
    requires std::is_arithmetic_v<T>
  Value(std::string key, T number) : name(std::move(key)) {
    if constexpr (std::is_floating_point_v<T>) {
      kind = OPWELD_KIND_FLOAT;
      floats = {static_cast<double>(number)};
    } else {
      kind = std::is_same_v<T, bool> ? OPWELD_KIND_BOOL : OPWELD_KIND_INT;
      ints = {static_cast<int64_t>(number)};
    }
  }
  Value(std::string key, std::string_view value)
      : name(std::move(key)), kind(OPWELD_KIND_STRING), text(value) {}
  Value(std::string key, std::vector<int64_t> list)
      : name(std::move(key)), kind(OPWELD_KIND_INTS), ints(std::move(list)) {}
  Value(std::string key, std::initializer_list<int64_t> list)
      : Value(std::move(key), std::vector<int64_t>(list)) {}
  Value(std::string key, std::vector<double> list)
      : name(std::move(key)), kind(OPWELD_KIND_FLOATS), floats(std::move(list)) {}
  template <class T>
    requires std::is_floating_point_v<T>
  Value(std::string key, std::initializer_list<T> list)
      : Value(std::move(key), std::vector<double>(list.begin(), list.end())) {}

  explicit Value(const OpweldValue& view)
      : name(view.name), kind(static_cast<OpweldKind>(view.kind)) {
    const auto copy = [&view]<class Container>(Container& to) {
      const auto* first = static_cast<const typename Container::value_type*>(view.data);
      to.assign(first, first + view.count);
    };
    if (is_text()) {
      copy(text);
    } else if (is_real()) {
      copy(floats);
    } else {
      copy(ints);
    }
  }

  bool is_text() const { return kind == OPWELD_KIND_STRING || kind == OPWELD_KIND_ENUM; }
  bool is_real() const { return kind == OPWELD_KIND_FLOAT || kind == OPWELD_KIND_FLOATS; }

  // Valid while this value is neither changed nor moved.
  OpweldValue view() const {
    if (is_text()) return {name.c_str(), kind, static_cast<int64_t>(text.size()), text.data()};
    if (is_real()) return {name.c_str(), kind, static_cast<int64_t>(floats.size()), floats.data()};
    return {name.c_str(), kind, static_cast<int64_t>(ints.size()), ints.data()};
  }
};

inline constexpr OpweldDevice kCpu{OPWELD_CPU, 0};
inline constexpr OpweldDevice kCuda{OPWELD_CUDA, OPWELD_ANY};  // the current one
inline constexpr OpweldTensor kAbsent{nullptr, kCpu, OPWELD_ABSENT, {}, nullptr, nullptr, 0};

// A tensor that someone else owns. The default is an optional input left out.
class View {
 public:
  View() = default;
  template <class T>
  View(T* data, std::initializer_list<int64_t> dims, OpweldDevice device = kCpu)
      : View(data, type_of<std::remove_const_t<T>>(), dims.begin(), dims.size(), device) {}
  // A member of the definition that is running.
  template <class T>
  View(const Tensor<T>& tensor) {
    if (!tensor.given()) return;
    *this = View(tensor.data(), type_of<std::remove_const_t<T>>(), tensor.slot().dims,
                 static_cast<size_t>(tensor.rank()), kCpu);
    take_strides(tensor.slot().strides);
  }
  View(const void* data, OpweldType type, const int64_t* dims, size_t rank, OpweldDevice device)
      : tensor_{const_cast<void*>(data),
                device,
                static_cast<int32_t>(rank),
                type,
                nullptr,
                nullptr,
                0} {
    if (rank > OPWELD_MAX_RANK) throw Error("a tensor has at most 8 dimensions");
    for (size_t axis = 0; axis < rank; ++axis) dims_[axis] = dims[axis];
  }

  // The same memory with these strides, in elements, instead of the row-major ones.
  View strided(std::initializer_list<int64_t> strides) const {
    if (static_cast<int32_t>(strides.size()) != tensor_.rank) {
      throw Error("a tensor needs one stride for each dimension");
    }
    View result = *this;
    result.take_strides(strides.begin());
    return result;
  }

  // Valid while this view is neither changed nor moved.
  OpweldTensor tensor() const {
    OpweldTensor result = tensor_;
    result.shape = dims_;
    result.strides = is_strided_ ? strides_ : nullptr;
    return result;
  }

 private:
  void take_strides(const int64_t* strides) {
    for (int axis = 0; axis < tensor_.rank; ++axis) strides_[axis] = strides[axis];
    is_strided_ = true;
  }

  OpweldTensor tensor_ = kAbsent;
  int64_t dims_[OPWELD_MAX_RANK] = {};
  int64_t strides_[OPWELD_MAX_RANK] = {};
  bool is_strided_ = false;
};

// A weight that is bound when the operator is created.
struct Constant {
  std::string_view name;
  View tensor;
};

inline int64_t element_count(const OpweldShape& shape) {
  int64_t count = 1;
  for (int axis = 0; axis < shape.rank; ++axis) count *= shape.dims[axis];
  return count;
}

}  // namespace opweld
