// The grammar of shape strings.
#pragma once

#include <opweld/shapes.hpp>
#include <string_view>
#include <vector>

namespace opweld::detail {

// What the names in an expression mean.
class Names {
 public:
  // A dimension, a scalar attribute, or the product of a group such as "...".
  virtual Sym value(std::string_view name) = 0;
  virtual Sym element(std::string_view list, int64_t index) = 0;
  virtual Sym length(std::string_view list) = 0;

 protected:
  ~Names() = default;
};

bool is_identifier(std::string_view text);
// "..." or "...name"
bool is_group(std::string_view text);

// "[..., m, m * d]" gives "...", "m" and "m * d".
std::vector<std::string_view> split_shape(std::string_view shape);

Sym parse_expression(std::string_view expression, Names& names);

}  // namespace opweld::detail
