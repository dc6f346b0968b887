#include "expression.hpp"

#include <algorithm>
#include <charconv>

#include "text.hpp"

namespace opweld::detail {
namespace {

constexpr size_t kLongest = 1024;
constexpr int kDeepest = 64;
constexpr std::string_view kSpaces = " \t\r\n";
constexpr std::string_view kDots = "...";

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

std::string_view trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

void check_length(std::string_view text) {
  if (text.size() > kLongest) {
    refuse("a shape or expression may have up to ", kLongest, " characters, got ", text.size());
  }
}

struct Binary {
  std::string_view token;
  int precedence;
  Sym (*apply)(Sym, Sym);
};

// A token comes before any other that it starts with.
constexpr Binary kBinaries[] = {
    {"||", 1, [](Sym a, Sym b) { return a || b; }}, {"&&", 2, [](Sym a, Sym b) { return a && b; }},
    {"==", 3, [](Sym a, Sym b) { return a == b; }}, {"!=", 3, [](Sym a, Sym b) { return a != b; }},
    {"<=", 4, [](Sym a, Sym b) { return a <= b; }}, {">=", 4, [](Sym a, Sym b) { return a >= b; }},
    {"<", 4, [](Sym a, Sym b) { return a < b; }},   {">", 4, [](Sym a, Sym b) { return a > b; }},
    {"+", 5, [](Sym a, Sym b) { return a + b; }},   {"-", 5, [](Sym a, Sym b) { return a - b; }},
    {"*", 6, [](Sym a, Sym b) { return a * b; }},   {"/", 6, [](Sym a, Sym b) { return a / b; }},
    {"%", 6, [](Sym a, Sym b) { return a % b; }}};

class Parser {
 public:
  Parser(std::string_view text, Names& names) : text_(text), rest_(trim(text)), names_(names) {}

  Sym whole() {
    const Sym result = expression(1);
    if (!rest_.empty()) expected("an operator");
    return result;
  }

 private:
  Sym expression(int weakest) {
    Sym left = operand();
    for (;;) {
      const auto* binary = std::ranges::find_if(
          kBinaries, [this](const Binary& b) { return rest_.starts_with(b.token); });
      if (binary == std::end(kBinaries) || binary->precedence < weakest) return left;
      take(binary->token.size());
      left = binary->apply(left, expression(binary->precedence + 1));
    }
  }

  Sym operand() {
    if (++depth_ > kDeepest) refuse("\"", text_, "\" is nested more than ", kDeepest, " deep");
    const Sym result = primary();
    --depth_;
    return result;
  }

  Sym primary() {
    if (accept("-")) return 0 - operand();
    if (accept("(")) return argument(")");
    if (!rest_.empty() && is_digit(rest_[0])) return number();
    const std::string_view word = name();
    if (accept("(")) return call(word);
    if (!accept("[")) return names_.value(word);
    const int64_t index = accept("-") ? -number() : number();
    expect("]");
    return names_.element(word, index);
  }

  Sym call(std::string_view function) {
    if (function == "size") return argument(")");
    if (function == "len") {
      const Sym length = names_.length(name());
      expect(")");
      return length;
    }
    if (function != "min" && function != "max" && function != "ceil_div") {
      refuse("unknown function '", function, "' in \"", text_,
             "\"; there are min, max, ceil_div, len and size");
    }
    const Sym a = argument(",");
    const Sym b = argument(")");
    if (function == "ceil_div") return ceil_div(a, b);
    return function == "min" ? min(a, b) : max(a, b);
  }

  Sym argument(std::string_view closer) {
    const Sym result = expression(1);
    expect(closer);
    return result;
  }

  int64_t number() {
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc{} || !is_digit(rest_[0])) expected("a whole number below 2^63");
    take(static_cast<size_t>(end - rest_.data()));
    return value;
  }

  std::string_view name() {
    size_t length = rest_.starts_with(kDots) ? kDots.size() : 0;
    while (length < rest_.size() && is_word(rest_[length])) ++length;
    if (length == 0) expected("a name or a number");
    return take(length);
  }

  std::string_view take(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_ = trim(rest_.substr(length));
    return taken;
  }

  bool accept(std::string_view token) {
    if (!rest_.starts_with(token)) return false;
    take(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) expected(concat("'", token, "'"));
  }

  [[noreturn]] void expected(std::string_view what) const {
    refuse("cannot read \"", text_, "\": expected ", what,
           rest_.empty() ? " at the end" : concat(" before \"", rest_, "\""));
  }

  std::string_view text_;
  std::string_view rest_;
  Names& names_;
  int depth_ = 0;
};

}  // namespace

bool is_identifier(std::string_view text) {
  return !text.empty() && !is_digit(text[0]) && std::ranges::all_of(text, is_word);
}

bool is_group(std::string_view text) {
  return text.starts_with(kDots) && std::ranges::all_of(text.substr(kDots.size()), is_word);
}

std::vector<std::string_view> split_shape(std::string_view shape) {
  check_length(shape);
  std::string_view inside = trim(shape);
  if (inside.size() < 2 || inside.front() != '[' || inside.back() != ']') {
    refuse("a shape is written in brackets, as \"[..., n]\"; got \"", shape, "\"");
  }
  inside = trim(inside.substr(1, inside.size() - 2));
  std::vector<std::string_view> items;
  if (inside.empty()) return items;
  int depth = 0;
  size_t start = 0;
  for (size_t i = 0; i < inside.size(); ++i) {
    if (inside[i] == '(') ++depth;
    if (inside[i] == ')') --depth;
    if (inside[i] != ',' || depth != 0) continue;
    items.push_back(trim(inside.substr(start, i - start)));
    start = i + 1;
  }
  items.push_back(trim(inside.substr(start)));
  return items;
}

Sym parse_expression(std::string_view expression, Names& names) {
  check_length(expression);
  return Parser(expression, names).whole();
}

}  // namespace opweld::detail
