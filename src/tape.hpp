// The shape tape: building it, and evaluating it over integers and over ranges.
#pragma once

#include <opweld/abi.h>

#include <map>
#include <optional>
#include <opweld/shapes.hpp>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

namespace opweld::detail {

inline constexpr size_t kMostSteps = 1024;

// The smallest and largest values of a step. The ends of int64_t stand for infinity.
struct Range {
  int64_t low, high;
};

// Thrown when the shapes fail a check; the caller adds what those shapes were.
struct Mismatch : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Tape {
 public:
  // Each of these returns the step that holds the result. Equal steps are shared.
  int32_t constant(int64_t value);
  int32_t dimension(int32_t input, int32_t axis);
  int32_t attribute(int32_t index, int32_t element, int64_t value);
  int32_t apply(OpweldOpcode opcode, int32_t a, int32_t b);

  void check(OpweldOpcode opcode, int32_t a, int32_t b, std::string message);

  // The value of a step that depends on no extent.
  std::optional<int64_t> known(int32_t step) const;

  // Fills `values`, one per step. `dims[i]` are the extents of input i.
  void evaluate(const int64_t* const* dims, int64_t* values) const;
  std::vector<Range> evaluate(const OpweldShape* low, const OpweldShape* high) const;

  const std::vector<OpweldStep>& steps() const { return steps_; }
  const std::vector<std::string>& messages() const { return messages_; }

 private:
  struct Live {
    int16_t opcode, a, b, result;
  };

  int32_t add(const OpweldStep& step, std::optional<int64_t> value);
  [[noreturn]] void fail(const OpweldStep& step, int64_t a, int64_t b) const;

  std::vector<OpweldStep> steps_;
  std::vector<std::string> messages_;
  std::vector<int64_t> folded_;  // the value of each step that is not live
  std::vector<bool> is_live_;
  std::vector<Live> live_;  // the steps that `evaluate` has to run
  std::map<std::tuple<int32_t, int32_t, int32_t, int64_t>, int32_t> shared_;
};

// While one of these lives, arithmetic on Sym writes to its tape.
class Recording {
 public:
  explicit Recording(Tape& tape);
  ~Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

 private:
  Tape* outer_;
};

}  // namespace opweld::detail
