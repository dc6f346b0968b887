#include "call.hpp"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <common/without_gil.hpp>
#include <opweld/call.hpp>

#include "arrays.hpp"

namespace opweld::python {
namespace {

// Appends a number to the value. Returns false for anything else.
bool add_number(Value& value, nb::handle number) {
  int64_t whole = 0;
  if (PyIndex_Check(number.ptr()) != 0) {
    if (!nb::try_cast(number, whole)) return false;
    value.ints.push_back(whole);
    value.floats.push_back(static_cast<double>(whole));
    return true;
  }
  double real = 0;
  if (!nb::try_cast(number, real)) return false;
  value.floats.push_back(real);
  return true;
}

Value to_value(const OpweldOp& op, std::string name, nb::handle given) {
  nb::object object = nb::borrow(given);
  // NumPy's scalars and arrays, and tensors, turn into plain numbers and lists.
  if (!PyLong_Check(given.ptr()) && !PyFloat_Check(given.ptr()) && !PyList_Check(given.ptr()) &&
      !PyTuple_Check(given.ptr()) && !PyUnicode_Check(given.ptr()) &&
      nb::hasattr(given, "tolist")) {
    object = given.attr("tolist")();
  }
  if (PyBool_Check(object.ptr())) return {std::move(name), object.ptr() == Py_True};
  Value value;
  value.name = std::move(name);
  value.kind = OPWELD_KIND_STRING;
  if (PyUnicode_Check(object.ptr()) && nb::try_cast(object, value.text)) return value;

  const bool is_list = PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
  bool readable = is_list || add_number(value, object);
  if (is_list) {
    for (const nb::handle item : object) readable = readable && add_number(value, item);
  }
  if (!readable) {
    refuse(op, "attribute '" + value.name +
                   "' must be a 64-bit number, a bool, a string or a list of numbers, got " +
                   std::string(clip(nb::repr(given).c_str(), 80)));
  }
  if (value.ints.size() == value.floats.size()) {
    value.floats.clear();
    value.kind = is_list ? OPWELD_KIND_INTS : OPWELD_KIND_INT;
  } else {
    value.ints.clear();
    value.kind = is_list ? OPWELD_KIND_FLOATS : OPWELD_KIND_FLOAT;
  }
  return value;
}

int find_input(const OpweldOp& op, std::string_view name) {
  for (int i = 0; i < op.input_count; ++i) {
    if (name == op.inputs[i]->name) return i;
  }
  return -1;
}

bool has_member(const OpweldOp& op, std::string_view name) {
  return find_input(op, name) >= 0 ||
         std::any_of(op.attributes, op.attributes + op.attribute_count,
                     [name](const OpweldAttributeInfo* info) { return name == info->name; });
}

// Python spells the attribute "lambda" as lambda_.
std::string member_name(const OpweldOp& op, std::string keyword) {
  if (keyword.ends_with('_') && !has_member(op, keyword) &&
      has_member(op, keyword.substr(0, keyword.size() - 1))) {
    keyword.pop_back();
  }
  return keyword;
}

// The arrays of one call, by input.
class Inputs {
 public:
  explicit Inputs(const OpweldOp& op) : op_(op) {}

  void set(int input, nb::handle array) {
    if (arrays_[input].is_valid()) {
      refuse(op_, std::string("input '") + op_.inputs[input]->name + "' is given twice");
    }
    if (!array.is_none()) arrays_[input] = array;
  }

  void check_count(size_t given, size_t most) const {
    if (given <= most) return;
    refuse(op_, "expected up to " + std::to_string(most) + " inputs, got " + std::to_string(given) +
                    "; attributes are keywords");
  }

  // Takes the keywords that name inputs, and returns the rest as attributes.
  std::vector<Value> take(const nb::dict& keywords) {
    std::vector<Value> attributes;
    attributes.reserve(keywords.size());
    for (const auto [key, value] : keywords) {
      std::string name = member_name(op_, nb::cast<std::string>(key));
      if (const int input = find_input(op_, name); input >= 0) {
        set(input, value);
      } else {
        attributes.push_back(to_value(op_, std::move(name), value));
      }
    }
    return attributes;
  }

  ArrayKind borrow() {
    int first = 0;
    while (first < op_.input_count && !arrays_[first].is_valid()) ++first;
    ArrayKind kind(first < op_.input_count ? arrays_[first] : nb::handle(Py_None));
    for (int i = 0; i < op_.input_count; ++i) {
      try {
        if (arrays_[i].is_valid()) kind.borrow(arrays_[i], borrowed_[i]);
      } catch (const Error& error) {
        refuse(op_, std::string("input '") + op_.inputs[i]->name + "' " + error.what());
      }
      tensors[i] = borrowed_[i].tensor;
      data[i] = borrowed_[i].data();
    }
    if (first < op_.input_count) device = tensors[first].device;
    return kind;
  }

  OpweldTensor tensors[OPWELD_MAX_TENSORS];
  const void* data[OPWELD_MAX_TENSORS];
  OpweldDevice device = kCpu;

 private:
  const OpweldOp& op_;
  nb::handle arrays_[OPWELD_MAX_TENSORS];
  Borrowed borrowed_[OPWELD_MAX_TENSORS];
};

constexpr int kWorkspace = -1;

// `output` is an index, or kWorkspace.
void allocate(const Instance& instance, const ArrayKind& kind, const OpweldPlan& plan, int output,
              Allocated& result) {
  const OpweldTensorInfo* info = output != kWorkspace ? instance.op().outputs[output] : nullptr;
  const OpweldType type = info != nullptr ? instance.output_type(plan, output) : type_of<uint8_t>();
  const OpweldShape shape = info != nullptr
                                ? plan.outputs[output]
                                : OpweldShape{1, {static_cast<int64_t>(plan.workspace_bytes)}};
  const auto lack = [&](const std::string& detail) {
    const std::string what =
        info != nullptr ? std::string("output '") + info->name + "'" : "the workspace";
    return OutOfMemory(instance.op().name + (": out of memory for " + what) + ", which needs " +
                       std::to_string(element_count(shape) * (type.bits / 8)) + " bytes" + detail);
  };
  try {
    kind.allocate(instance.library(), type, shape,
                  info != nullptr && info->follows != 0 ? plan.strides[output] : nullptr,
                  plan.device, result);
  } catch (const OutOfMemory& error) {
    throw lack(std::string("; ") + error.what());
  } catch (const std::bad_alloc&) {
    throw lack("");
  }
}

nb::object run(const Instance& instance, const Inputs& inputs, const ArrayKind& kind,
               int32_t kernel) {
  const OpweldOp& op = instance.op();
  OpweldPlan plan;
  instance.reshape(inputs.tensors, plan, kernel, Order::Following);

  Allocated results[OPWELD_MAX_TENSORS];
  void* outputs[OPWELD_MAX_TENSORS];
  for (int i = 0; i < op.output_count; ++i) {
    allocate(instance, kind, plan, i, results[i]);
    outputs[i] = results[i].data;
  }
  Allocated workspace;
  if (plan.workspace_bytes > 0) allocate(instance, kind, plan, kWorkspace, workspace);
  const OpweldContext context{sizeof context, workspace.data, plan.workspace_bytes,
                              kind.stream(plan.device), shared_threads()};
  const int visible = visible_outputs(op);
  int64_t rows[OPWELD_MAX_TENSORS];
  {
    const hosts::WithoutGil unlocked;
    const bool waits = plan.device.type == OPWELD_CUDA && !kind.is_asynchronous();
    const CurrentDevice current(instance.library()->cuda, waits ? plan.device : kCpu);
    instance.run(plan, inputs.data, outputs, context);
    for (int i = 0; i < visible; ++i)
      rows[i] = filled_rows(instance, plan, outputs, i, context.stream);
    if (waits) check_cuda(instance.library()->cuda->synchronize(context.stream));
  }
  return results_of(visible, [&](int i) { return kind.finish(results[i], plan.device, rows[i]); });
}

}  // namespace

Instance bind(const hosts::InstanceCache& cache, const nb::dict& keywords, OpweldDevice device) {
  Inputs weights(cache.op());
  const std::vector<Value> attributes = weights.take(keywords);
  const ArrayKind kind = weights.borrow();
  void* stream = kind.stream(weights.device);
  const hosts::WithoutGil unlocked;
  if (weights.device.type == OPWELD_CUDA && cache.library()->cuda != nullptr) {
    // Constants are copied at once, so whatever is still writing them has to finish.
    const CurrentDevice current(cache.library()->cuda, weights.device);
    check_cuda(cache.library()->cuda->synchronize(stream));
  }
  const std::span<const OpweldTensor> constants(weights.tensors,
                                                static_cast<size_t>(cache.op().input_count));
  return {cache.library(), cache.op(), attributes, constants,
          device.type != 0 ? device : weights.device};
}

nb::object call(Operator& op, const nb::args& inputs, const nb::kwargs& keywords) {
  Inputs all(op.op());
  all.check_count(inputs.size(), static_cast<size_t>(op.op().input_count));
  for (size_t i = 0; i < inputs.size(); ++i) all.set(static_cast<int>(i), inputs[i]);
  hosts::Spelling spelling;
  const bool is_plain = op.keywords.spell(keywords.ptr(), spelling);
  const std::vector<Value> attributes = is_plain ? std::vector<Value>() : all.take(keywords);
  const ArrayKind kind = all.borrow();
  // A copy, since allocating an array may run Python code that makes other calls.
  const Instance instance =
      is_plain ? *op.recent(spelling, all.device).instance : op.get(attributes, all.device);
  return run(instance, all, kind, OPWELD_ANY);
}

nb::object call(const Instance& instance, const nb::args& inputs, int32_t kernel) {
  Inputs all(instance.op());
  size_t taken = 0;
  for (int i = 0; i < instance.op().input_count; ++i) {
    if (instance.is_constant(i)) continue;
    if (taken < inputs.size()) all.set(i, inputs[taken]);
    ++taken;
  }
  all.check_count(inputs.size(), taken);
  const ArrayKind kind = all.borrow();
  return run(instance, all, kind, kernel);
}

}  // namespace opweld::python
