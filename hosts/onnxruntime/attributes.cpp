#include "attributes.hpp"

#include <optional>

namespace opweld::ort {
namespace {

// What each way of reading an attribute gave; ONNX Runtime does not say which kind it has.
struct Readings {
  std::optional<int64_t> integer;
  std::optional<float> real;
  std::optional<std::string> text;
  std::optional<std::vector<int64_t>> integers;
  std::optional<std::vector<float>> reals;
};

bool holds_strings(const Engine& engine, const OrtKernelInfo* node, const char* name) {
  if (engine.KernelInfoGetAttributeArray_string == nullptr) return false;
  auto* allocator = engine.get<OrtAllocator*>(engine.GetAllocatorWithDefaultOptions);
  size_t count = 0;
  return engine.succeeds(
             engine.KernelInfoGetAttributeArray_string(node, name, allocator, nullptr, &count)) &&
         count > 0;
}

Readings read(const Engine& engine, const OrtKernelInfo* node, const char* name) {
  // These would read as empty lists of numbers.
  if (read_tensor(engine, node, name) || holds_strings(engine, node, name)) return {};
  const auto scalar = [&]<class T>(std::optional<T>& to, auto function) {
    if (T value{}; engine.succeeds(function(node, name, &value))) to = value;
  };
  const auto list = [&]<class List>(std::optional<List>& to, auto function) {
    size_t size = 0;
    if (!engine.succeeds(function(node, name, nullptr, &size))) return;
    to.emplace(size, typename List::value_type{});
    engine.check(function(node, name, to->data(), &size));
  };
  Readings found;
  scalar(found.integer, engine.KernelInfoGetAttribute_int64);
  scalar(found.real, engine.KernelInfoGetAttribute_float);
  list(found.text, engine.KernelInfoGetAttribute_string);
  list(found.integers, engine.KernelInfoGetAttributeArray_int64);
  list(found.reals, engine.KernelInfoGetAttributeArray_float);
  if (found.text) found.text->pop_back();  // its NUL
  return found;
}

Readings read(const Engine& engine, const OrtShapeInferContext* node, const char* name) {
  const auto* attribute =
      engine.get<const OrtOpAttr*>(engine.ShapeInferContext_GetAttribute, node, name);
  const auto scalar = [&]<class T>(std::optional<T>& to, AttributeType type) {
    T value{};
    size_t bytes = 0;
    if (engine.succeeds(engine.ReadOpAttr(attribute, type, &value, sizeof value, &bytes))) {
      to = value;
    }
  };
  const auto list = [&]<class List>(std::optional<List>& to, AttributeType type) {
    using Element = typename List::value_type;
    size_t bytes = 0;
    engine.succeeds(engine.ReadOpAttr(attribute, type, nullptr, 0, &bytes));  // only asks the size
    List values(bytes / sizeof(Element), Element{});
    if (engine.succeeds(engine.ReadOpAttr(attribute, type, values.data(), bytes, &bytes))) {
      to = std::move(values);
    }
  };
  Readings found;
  scalar(found.integer, AttributeType::Int);
  scalar(found.real, AttributeType::Float);
  list(found.text, AttributeType::String);
  list(found.integers, AttributeType::Ints);
  list(found.reals, AttributeType::Floats);
  // Only before 1.23 does a NUL follow the text.
  if (found.text && engine.version() < 23) found.text->pop_back();
  return found;
}

// Reading a list or a string from an attribute of another kind may succeed, and give an empty one.
Value choose(const OpweldOp& op, const OpweldAttributeInfo& declared, const Readings& found) {
  const char* name = declared.name;
  if (found.integer) return {name, *found.integer};
  if (found.real) return {name, *found.real};
  if (found.integers && !found.integers->empty()) return {name, *found.integers};
  if (found.reals && !found.reals->empty()) {
    return {name, std::vector<double>(found.reals->begin(), found.reals->end())};
  }
  const bool wants_list = declared.kind == OPWELD_KIND_INTS || declared.kind == OPWELD_KIND_FLOATS;
  const bool is_list = found.integers || found.reals;
  if (found.text && !(found.text->empty() && wants_list && is_list)) {
    return {name, std::string_view(*found.text)};
  }
  if (is_list) return {name, std::vector<int64_t>{}};
  refuse(op, std::string("attribute '") + name +
                 "' must be a number, a string or a list of numbers, got another kind");
}

template <class Node>
std::vector<Value> read_all(const Engine& engine, const OpweldOp& op, const Node* node) {
  std::vector<Value> values;
  for (const OpweldAttributeInfo* declared : std::span(op.attributes, op.attribute_count)) {
    if (!has_attribute(engine, node, declared->name)) continue;
    values.push_back(choose(op, *declared, read(engine, node, declared->name)));
  }
  return values;
}

}  // namespace

std::vector<Value> read_attributes(const Engine& engine, const OpweldOp& op,
                                   const OrtKernelInfo* node) {
  return read_all(engine, op, node);
}

std::vector<Value> read_attributes(const Engine& engine, const OpweldOp& op,
                                   const OrtShapeInferContext* node) {
  return read_all(engine, op, node);
}

Owned<OrtValue> read_tensor(const Engine& engine, const OrtKernelInfo* node, const char* name) {
  auto* allocator = engine.get<OrtAllocator*>(engine.GetAllocatorWithDefaultOptions);
  OrtValue* value = nullptr;
  engine.succeeds(engine.KernelInfoGetAttribute_tensor(node, name, allocator, &value));
  return {value, engine.ReleaseValue};
}

bool has_attribute(const Engine& engine, const OrtKernelInfo* node, const char* name) {
  // Only the text tells a missing attribute from one of another kind. Were the text to change,
  // nodes would be refused, not given a default.
  int64_t unused = 0;
  const Owned<OrtStatus> status(engine.KernelInfoGetAttribute_int64(node, name, &unused),
                                engine.ReleaseStatus);
  return !status ||
         !std::string_view(engine.GetErrorMessage(status.get())).starts_with("No attribute with");
}

bool has_attribute(const Engine& engine, const OrtShapeInferContext* node, const char* name) {
  const OrtOpAttr* attribute = nullptr;
  return engine.succeeds(engine.ShapeInferContext_GetAttribute(node, name, &attribute)) &&
         attribute != nullptr;
}

}  // namespace opweld::ort
