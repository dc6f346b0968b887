// Gives the names in a definition's strings their meaning, while a tape is recorded.
#pragma once

#include <map>
#include <set>
#include <span>

#include "expression.hpp"
#include "rule.hpp"

namespace opweld::detail {

class Tracer final : public Names {
 public:
  // Without attribute values, each stands for 1 and each list is as long as the strings need.
  Tracer(Rule& target, const Layout& fields, std::span<const Value> values, const void* filled);
  ~Tracer();
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  Sym value(std::string_view name) override;
  Sym element(std::string_view list, int64_t index) override;
  Sym length(std::string_view list) override;

  Sym attribute(size_t index, int64_t position);
  Sym evaluate(std::string_view expression) { return parse_expression(expression, *this); }
  Shape evaluate_shape(std::span<const std::string_view> items);

  // A name that is neither an attribute nor bound by an earlier input.
  bool is_free(std::string_view item) const;
  void bind(std::string_view name, Shape extents) { names_.emplace(name, std::move(extents)); }

  static Tracer& current();

  Rule& rule;
  const Layout& layout;
  const void* op;
  std::vector<Shape> inputs, outputs, workspaces;
  std::set<size_t> named;  // the offsets of the tensors that `infer` has asked for

 private:
  std::optional<size_t> find_attribute(std::string_view name) const;
  size_t list_index(std::string_view name) const;
  const Shape& extents(std::string_view name) const;

  std::span<const Value> attributes_;
  std::map<std::string_view, Shape> names_;  // a dimension is a group of one
  Recording recording_;
  Tracer* outer_;
};

}  // namespace opweld::detail
