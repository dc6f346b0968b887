#include "tape.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "text.hpp"

namespace opweld::detail {
namespace {

constexpr int64_t kMax = INT64_MAX;
constexpr int64_t kMin = -INT64_MAX;

// False if the result overflows or the divisor is 0.
[[gnu::always_inline]] inline bool compute(int32_t opcode, int64_t a, int64_t b, int64_t& result) {
  switch (opcode) {
    case OPWELD_TAPE_SUM:
      return !__builtin_add_overflow(a, b, &result);
    case OPWELD_TAPE_SUB:
      return !__builtin_sub_overflow(a, b, &result);
    case OPWELD_TAPE_PROD:
      return !__builtin_mul_overflow(a, b, &result);
    case OPWELD_TAPE_MAX:
      result = std::max(a, b);
      return true;
    case OPWELD_TAPE_MIN:
      result = std::min(a, b);
      return true;
    case OPWELD_TAPE_EQUAL:
      result = a == b ? 1 : 0;
      return true;
    case OPWELD_TAPE_LESS:
      result = a < b ? 1 : 0;
      return true;
    case OPWELD_TAPE_BROADCAST:
      result = a == 1 ? b : a;
      return true;
    default:
      if (b == 0 || a == INT64_MIN) return false;
      result = a / b;
      if (a % b != 0 && opcode == OPWELD_TAPE_FLOOR_DIV && (a < 0) != (b < 0)) --result;
      if (a % b != 0 && opcode == OPWELD_TAPE_CEIL_DIV && (a < 0) == (b < 0)) ++result;
      return true;
  }
}

bool is_infinite(int64_t value) { return value >= kMax || value <= kMin; }

// Like `compute`, but infinity stays infinite and an overflow becomes it.
int64_t saturate(int32_t opcode, int64_t a, int64_t b) {
  const auto widen = [](int64_t value) {
    if (is_infinite(value)) return value > 0 ? 0x1p200L : -0x1p200L;
    return static_cast<long double>(value);
  };
  int64_t result = 0;
  const bool divides = opcode == OPWELD_TAPE_FLOOR_DIV || opcode == OPWELD_TAPE_CEIL_DIV;
  if (divides && is_infinite(a)) return (a < 0) == (b < 0) ? kMax : kMin;
  if ((divides || (!is_infinite(a) && !is_infinite(b))) && compute(opcode, a, b, result)) {
    return result;
  }
  long double wide = widen(a) * widen(b);
  if (opcode == OPWELD_TAPE_SUM) wide = widen(a) + widen(b);
  if (opcode == OPWELD_TAPE_SUB) wide = widen(a) - widen(b);
  if (wide == 0) return 0;
  return wide > 0 ? kMax : kMin;
}

// Each of the four operations is monotonic in each operand, so its extremes lie at the corners.
Range corners(int32_t opcode, Range a, Range b) {
  const auto [low, high] =
      std::minmax({saturate(opcode, a.low, b.low), saturate(opcode, a.low, b.high),
                   saturate(opcode, a.high, b.low), saturate(opcode, a.high, b.high)});
  return {low, high};
}

bool is_exact(Range range) { return range.low == range.high; }
bool overlap(Range a, Range b) { return a.low <= b.high && b.low <= a.high; }

Range compute(int32_t opcode, Range a, Range b) {
  switch (opcode) {
    case OPWELD_TAPE_MAX:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case OPWELD_TAPE_MIN:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case OPWELD_TAPE_EQUAL:
      return {is_exact(a) && is_exact(b) && a.low == b.low ? 1 : 0, overlap(a, b) ? 1 : 0};
    case OPWELD_TAPE_LESS:
      return {a.high < b.low ? 1 : 0, a.low < b.high ? 1 : 0};
    case OPWELD_TAPE_BROADCAST:
      if (!overlap(a, {1, 1})) return a;
      if (is_exact(a) || !overlap(b, {1, 1})) return b;
      return {std::min(a.low, b.low), std::max(a.high, b.high)};
    case OPWELD_TAPE_FLOOR_DIV:
    case OPWELD_TAPE_CEIL_DIV:
      // A divisor of 0 is refused when it comes, so it is no part of the range.
      if (b.low == 0 && b.high > 0) b.low = 1;
      return overlap(b, {0, 0}) ? Range{kMin, kMax} : corners(opcode, a, b);
    default:
      return corners(opcode, a, b);
  }
}

thread_local Tape* recording = nullptr;

Tape& current_tape() {
  if (recording == nullptr) refuse("a Sym can be used only inside `infer`");
  return *recording;
}

Sym record(OpweldOpcode opcode, Sym a, Sym b) {
  return Sym::from_step(current_tape().apply(opcode, a.step(), b.step()));
}

}  // namespace

int32_t Tape::add(const OpweldStep& step, std::optional<int64_t> value) {
  const auto next = static_cast<int32_t>(steps_.size());
  const auto [entry, is_new] = shared_.try_emplace({step.opcode, step.a, step.b, step.value}, next);
  if (!is_new) return entry->second;
  if (steps_.size() == kMostSteps) refuse("the shape rule has more than ", kMostSteps, " steps");
  steps_.push_back(step);
  folded_.push_back(value.value_or(0));
  is_live_.push_back(!value);
  if (!value) {
    live_.push_back({static_cast<int16_t>(step.opcode), static_cast<int16_t>(step.a),
                     static_cast<int16_t>(step.b), static_cast<int16_t>(next)});
  }
  return next;
}

int32_t Tape::constant(int64_t value) { return add({OPWELD_TAPE_CONSTANT, 0, 0, value}, value); }

int32_t Tape::dimension(int32_t input, int32_t axis) {
  return add({OPWELD_TAPE_DIMENSION, input, axis, 0}, std::nullopt);
}

int32_t Tape::attribute(int32_t index, int32_t element, int64_t value) {
  return add({OPWELD_TAPE_ATTRIBUTE, index, element, value}, value);
}

int32_t Tape::apply(OpweldOpcode opcode, int32_t a, int32_t b) {
  // Attributes are known too, but stay on the tape, since generated code reads them at run time.
  const auto literal = [this](int32_t step) {
    return steps_[static_cast<size_t>(step)].opcode == OPWELD_TAPE_CONSTANT ? known(step)
                                                                            : std::nullopt;
  };
  if (opcode == OPWELD_TAPE_PROD && literal(a) == 1) return b;
  if (opcode == OPWELD_TAPE_PROD && literal(b) == 1) return a;
  if (opcode == OPWELD_TAPE_SUM && literal(a) == 0) return b;
  if (opcode == OPWELD_TAPE_SUM && literal(b) == 0) return a;
  const std::optional<int64_t> left = known(a);
  const std::optional<int64_t> right = known(b);
  int64_t result = 0;
  if (!left || !right || !compute(opcode, *left, *right, result)) {
    return add({opcode, a, b, 0}, std::nullopt);
  }
  return literal(a) && literal(b) ? constant(result) : add({opcode, a, b, 0}, result);
}

void Tape::check(OpweldOpcode opcode, int32_t a, int32_t b, std::string message) {
  if (opcode == OPWELD_TAPE_EXPECT && a == b) return;
  const bool holds =
      opcode == OPWELD_TAPE_EXPECT ? known(a) && known(a) == known(b) : known(a).value_or(0) != 0;
  add({opcode, a, b, std::ssize(messages_)}, holds ? std::optional<int64_t>(0) : std::nullopt);
  messages_.push_back(std::move(message));
}

std::optional<int64_t> Tape::known(int32_t step) const {
  const auto index = static_cast<size_t>(step);
  return is_live_[index] ? std::nullopt : std::optional(folded_[index]);
}

void Tape::fail(const OpweldStep& step, int64_t a, int64_t b) const {
  if (step.opcode < OPWELD_TAPE_EXPECT) {
    throw Mismatch{b == 0 ? "the shape rule divides by 0" : "a size does not fit in 64 bits"};
  }
  const std::string& message = messages_[static_cast<size_t>(step.value)];
  if (step.opcode == OPWELD_TAPE_REQUIRE) throw Mismatch{message};
  throw Mismatch{concat(message, ": expected ", b, ", got ", a)};
}

void Tape::evaluate(const int64_t* const* dims, int64_t* values) const {
  std::memcpy(values, folded_.data(), folded_.size() * sizeof(int64_t));
  for (const Live step : live_) {
    if (step.opcode == OPWELD_TAPE_DIMENSION) {
      values[step.result] = dims[step.a][step.b];
      continue;
    }
    const int64_t a = values[step.a];
    const int64_t b = values[step.b];
    const bool passed = step.opcode == OPWELD_TAPE_EXPECT ? a == b
                        : step.opcode == OPWELD_TAPE_REQUIRE
                            ? a != 0
                            : compute(step.opcode, a, b, values[step.result]);
    if (!passed) [[unlikely]] {
      fail(steps_[static_cast<size_t>(step.result)], a, b);
    }
  }
}

std::vector<Range> Tape::evaluate(const OpweldShape* low, const OpweldShape* high) const {
  std::vector<Range> ranges;
  ranges.reserve(folded_.size());
  for (const int64_t value : folded_) ranges.push_back({value, value});
  for (const Live step : live_) {
    const auto index = static_cast<size_t>(step.result);
    if (step.opcode == OPWELD_TAPE_DIMENSION) {
      const int64_t top = high[step.a].dims[step.b];
      ranges[index] = {std::max<int64_t>(low[step.a].dims[step.b], 0), top < 0 ? kMax : top};
      continue;
    }
    const Range a = ranges[static_cast<size_t>(step.a)];
    const Range b = ranges[static_cast<size_t>(step.b)];
    if (step.opcode == OPWELD_TAPE_EXPECT) {
      if (!overlap(a, b)) fail(steps_[index], a.low, b.low);
    } else if (step.opcode == OPWELD_TAPE_REQUIRE) {
      if (a.low == 0 && a.high == 0) fail(steps_[index], 0, 0);
    } else {
      ranges[index] = compute(step.opcode, a, b);
    }
  }
  return ranges;
}

Recording::Recording(Tape& tape) : outer_(std::exchange(recording, &tape)) {}
Recording::~Recording() { recording = outer_; }

}  // namespace opweld::detail

namespace opweld {

Sym::Sym(int64_t constant) : step_(detail::current_tape().constant(constant)) {}

Sym operator+(Sym a, Sym b) { return detail::record(OPWELD_TAPE_SUM, a, b); }
Sym operator-(Sym a, Sym b) { return detail::record(OPWELD_TAPE_SUB, a, b); }
Sym operator*(Sym a, Sym b) { return detail::record(OPWELD_TAPE_PROD, a, b); }
Sym operator/(Sym a, Sym b) { return detail::record(OPWELD_TAPE_FLOOR_DIV, a, b); }
Sym operator%(Sym a, Sym b) { return a - a / b * b; }
Sym operator==(Sym a, Sym b) { return detail::record(OPWELD_TAPE_EQUAL, a, b); }
Sym operator<(Sym a, Sym b) { return detail::record(OPWELD_TAPE_LESS, a, b); }
Sym min(Sym a, Sym b) { return detail::record(OPWELD_TAPE_MIN, a, b); }
Sym max(Sym a, Sym b) { return detail::record(OPWELD_TAPE_MAX, a, b); }
Sym ceil_div(Sym a, Sym b) { return detail::record(OPWELD_TAPE_CEIL_DIV, a, b); }

}  // namespace opweld
