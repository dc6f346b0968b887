#include "rule.hpp"

#include <algorithm>

#include "text.hpp"
#include "tracer.hpp"

namespace opweld::detail {
namespace {

using Items = std::vector<std::string_view>;

// Runs `read`, and says in any refusal which string was being read.
template <class Read>
auto reading(std::string_view what, std::string_view text, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    refuse("in ", what, " \"", text, "\": ", error.what());
  }
}

std::string shape_label(const TensorField& field) {
  return concat("the shape of '", field.info.name, "',");
}

int32_t fixed_rank(const Items& items) {
  return static_cast<int32_t>(std::ssize(items) - std::ranges::count_if(items, is_group));
}

// Binds the names that appear for the first time in one input's shape.
void bind_input(Tracer& tracer, size_t index) {
  const TensorField& field = tracer.layout.inputs[index];
  const Shape& shape = tracer.inputs[index];
  const auto rank = static_cast<int32_t>(shape.size());
  const Items items = split_shape(field.info.shape);
  const int64_t groups = std::ssize(items) - fixed_rank(items);
  if (groups > 1) refuse("input '", field.info.name, "' has more than one \"...\" in its shape");
  const int32_t spare = rank - fixed_rank(items);
  if (spare < 0 || (spare > 0 && groups == 0)) {
    refuse("input '", field.info.name, "' must have shape ", field.info.shape, ": expected ",
           groups > 0 ? "at least " : "", fixed_rank(items), " dimensions, got ", rank);
  }
  auto next = shape.begin();
  for (const std::string_view item : items) {
    const auto end = next + (is_group(item) ? spare : 1);
    if (tracer.is_free(item)) tracer.bind(item, Shape(next, end));
    next = end;
  }
}

void check_input(Tracer& tracer, size_t index) {
  const TensorField& field = tracer.layout.inputs[index];
  const Shape& actual = tracer.inputs[index];
  const Shape expected = reading(shape_label(field), field.info.shape, [&] {
    return tracer.evaluate_shape(split_shape(field.info.shape));
  });
  const std::string rule =
      concat("input '", field.info.name, "' must have shape ", field.info.shape);
  if (expected.size() != actual.size()) {
    refuse(rule, ": expected ", expected.size(), " dimensions, got ", actual.size());
  }
  for (size_t axis = 0; axis < actual.size(); ++axis) {
    tracer.rule.tape.check(OPWELD_TAPE_EXPECT, actual[axis].step(), expected[axis].step(),
                           concat(rule, "; its dimension ", axis, " is wrong"));
  }
}

// Binds the names that no input at hand has.
void bind_rest(Tracer& tracer, const Shape& dimension, const Shape& group) {
  for (const TensorField& field : tracer.layout.inputs) {
    for (const std::string_view item : split_shape(field.info.shape)) {
      if (tracer.is_free(item)) tracer.bind(item, is_group(item) ? group : dimension);
    }
  }
}

void trace_requirements(Tracer& tracer) {
  for (const char* condition : tracer.layout.requirements) {
    const Sym holds =
        reading("the requirement", condition, [&] { return tracer.evaluate(condition); });
    Shapes(tracer).require(holds, concat("the shapes and attributes must satisfy ", condition));
  }
}

void trace_dims(Tracer& tracer) {
  for (const DimField& dim : tracer.layout.dims) {
    tracer.rule.dims.push_back(
        reading("the Dim", dim.expression, [&] { return tracer.evaluate(dim.expression); }).step());
  }
}

void trace_inputs(Tracer& tracer, const int32_t* ranks) {
  const std::vector<TensorField>& fields = tracer.layout.inputs;
  tracer.inputs.resize(fields.size());
  for (size_t i = 0; i < fields.size(); ++i) {
    for (int32_t axis = 0; axis < ranks[i]; ++axis) {
      tracer.inputs[i].push_back(
          Sym::from_step(tracer.rule.tape.dimension(static_cast<int32_t>(i), axis)));
    }
    if (ranks[i] != OPWELD_ABSENT) {
      bind_input(tracer, i);
    } else if (!fields[i].has(OPWELD_TENSOR_OPTIONAL)) {
      refuse("input '", fields[i].info.name, "' is required: expected a tensor of shape ",
             fields[i].info.shape, ", got nothing");
    }
  }
  // A name that only an absent input has is 0, and such a group is empty.
  bind_rest(tracer, {Sym(0)}, {});
  for (size_t i = 0; i < fields.size(); ++i) {
    if (ranks[i] != OPWELD_ABSENT) check_input(tracer, i);
  }
  trace_requirements(tracer);
}

Shape trace_written(Tracer& tracer, const TensorField& field) {
  if (*field.info.shape == '\0') {
    if (tracer.layout.record.infer != nullptr) return {};
    refuse("'", field.info.name, "' needs a shape string, or `void infer(opweld::Shapes&) const`");
  }
  return reading(shape_label(field), field.info.shape, [&] {
    Items items = split_shape(field.info.shape);
    if (field.info.count >= 0)
      items[0] = tracer.layout.outputs[static_cast<size_t>(field.info.count)].bound;
    return tracer.evaluate_shape(items);
  });
}

std::vector<OpweldShape> steps_of(const std::vector<Shape>& shapes,
                                  const std::vector<TensorField>& fields) {
  std::vector<OpweldShape> result;
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (shapes[i].size() > OPWELD_MAX_RANK) {
      refuse("'", fields[i].info.name, "' may have up to 8 dimensions, and would have ",
             shapes[i].size());
    }
    OpweldShape& steps = result.emplace_back();
    for (const Sym extent : shapes[i]) steps.dims[steps.rank++] = extent.step();
  }
  return result;
}

int32_t leading_rank(const TensorField& field, const Shape& shape) {
  if (*field.info.shape == '\0') return -1;
  const Items items = split_shape(field.info.shape);
  if (items.empty() || items[0] != "...") return -1;
  return std::max(0, static_cast<int32_t>(shape.size()) - fixed_rank(items));
}

// Everything but `infer`.
void trace_strings(Tracer& tracer, const int32_t* ranks) {
  const Layout& layout = tracer.layout;
  Rule& rule = tracer.rule;
  rule.callee_bytes = rule.tape.constant(0);
  trace_inputs(tracer, ranks);
  for (const TensorField& field : layout.outputs) {
    tracer.outputs.push_back(trace_written(tracer, field));
  }
  for (const TensorField& field : layout.workspaces) {
    tracer.workspaces.push_back(trace_written(tracer, field));
  }
  trace_dims(tracer);
  for (const Kernel& kernel : layout.kernels) {
    rule.scratch.push_back(
        reading(concat("the scratch of ", kernel.name, ","), kernel.scratch, [&] {
          return tracer.evaluate(kernel.scratch);
        }).step());
  }
}

// A forgotten shape would pass for that of a scalar, and the kernel would write past it.
void check_inferred(const Tracer& tracer, const std::vector<TensorField>& fields) {
  for (const TensorField& field : fields) {
    if (*field.info.shape == '\0' && !tracer.named.contains(field.offset)) {
      refuse("'", field.info.name, "' has no shape string, and `infer` gives it no shape");
    }
  }
}

void describe(Rule& rule) {
  for (const std::string& message : rule.tape.messages()) {
    rule.message_texts.push_back(message.c_str());
  }
  rule.abi = {sizeof(OpweldTape),       static_cast<int32_t>(rule.tape.steps().size()),
              rule.tape.steps().data(), rule.message_texts.data(),
              rule.outputs.data(),      rule.leading.data()};
}

}  // namespace

std::unique_ptr<Rule> trace_rule(const Layout& layout, std::span<const Value> attributes,
                                 const void* op, const int32_t* ranks) {
  auto rule = std::make_unique<Rule>();
  Tracer tracer(*rule, layout, attributes, op);
  trace_strings(tracer, ranks);
  if (layout.record.infer != nullptr) {
    Shapes shapes(tracer);
    layout.record.infer(op, shapes);
    check_inferred(tracer, layout.outputs);
    check_inferred(tracer, layout.workspaces);
  }
  rule->outputs = steps_of(tracer.outputs, layout.outputs);
  rule->workspaces = steps_of(tracer.workspaces, layout.workspaces);
  for (size_t i = 0; i < layout.inputs.size(); ++i) {
    rule->leading.push_back(leading_rank(layout.inputs[i], tracer.inputs[i]));
  }
  for (size_t i = 0; i < layout.outputs.size(); ++i) {
    rule->leading.push_back(leading_rank(layout.outputs[i], tracer.outputs[i]));
  }
  describe(*rule);
  return rule;
}

std::vector<int64_t> check_at_create(const Layout& layout, std::span<const Value> attributes,
                                     std::span<const OpweldShape> constants) {
  Rule rule;
  Tracer tracer(rule, layout, attributes, nullptr);
  tracer.inputs.resize(constants.size());
  for (size_t i = 0; i < constants.size(); ++i) {
    if (constants[i].rank == OPWELD_ABSENT) continue;
    tracer.inputs[i].assign(constants[i].dims, constants[i].dims + constants[i].rank);
    bind_input(tracer, i);
  }
  const Shape unknown{Sym::from_step(rule.tape.dimension(0, 0))};
  bind_rest(tracer, unknown, unknown);
  for (size_t i = 0; i < constants.size(); ++i) {
    if (constants[i].rank != OPWELD_ABSENT) check_input(tracer, i);
  }
  trace_requirements(tracer);
  trace_dims(tracer);
  try {
    const OpweldShape any{1, {OPWELD_UNKNOWN}};
    rule.tape.evaluate(&any, &any);
  } catch (const Mismatch& mismatch) {
    refuse(mismatch.what());
  }
  std::vector<int64_t> dims;
  dims.reserve(rule.dims.size());
  for (const int32_t step : rule.dims) dims.push_back(rule.tape.known(step).value_or(0));
  return dims;
}

void check_strings(const Definition& definition) {
  const Layout& layout = definition.fields();
  std::vector<int32_t> ranks;
  for (const TensorField& field : layout.inputs) {
    ranks.push_back(reading(shape_label(field), field.info.shape,
                            [&] { return fixed_rank(split_shape(field.info.shape)); }));
    if (ranks.back() > OPWELD_MAX_RANK)
      refuse("'", field.info.name, "' has more than 8 dimensions");
  }
  Rule rule;
  Tracer tracer(rule, layout, {}, nullptr);
  trace_strings(tracer, ranks.data());
  for (const TensorField& field : layout.outputs) {
    if ((definition.flags & OPWELD_OP_INDEPENDENT) != 0 && leading_rank(field, {}) < 0) {
      refuse("it claims independent leading dimensions, so the shape of '", field.info.name,
             "' must start with \"...\"; got \"", field.info.shape, "\"");
    }
  }
}

void propose_shapes(const Layout& layout, std::span<const Value> attributes, Choose choose,
                    void* user, OpweldShape* inputs) {
  Rule rule;
  Tracer tracer(rule, layout, attributes, nullptr);
  for (const TensorField& field : layout.inputs) {
    for (const std::string_view item : split_shape(field.info.shape)) {
      if (!tracer.is_free(item)) continue;
      const int64_t chosen = choose(user, std::string(item).c_str());
      Shape extents;
      if (!is_group(item)) extents.emplace_back(chosen);
      for (int64_t axis = 0; is_group(item) && axis < chosen && axis <= OPWELD_MAX_RANK; ++axis) {
        extents.emplace_back(choose(user, concat(item, "[", axis, "]").c_str()));
      }
      tracer.bind(item, std::move(extents));
    }
  }
  for (const TensorField& field : layout.inputs) {
    tracer.inputs.push_back(tracer.evaluate_shape(split_shape(field.info.shape)));
  }
  for (OpweldShape shape : steps_of(tracer.inputs, layout.inputs)) {
    for (int axis = 0; axis < shape.rank; ++axis) {
      shape.dims[axis] = rule.tape.known(static_cast<int32_t>(shape.dims[axis])).value_or(-1);
      if (shape.dims[axis] < 0) refuse("these sizes give an input no valid shape");
    }
    *inputs++ = shape;
  }
}

}  // namespace opweld::detail
