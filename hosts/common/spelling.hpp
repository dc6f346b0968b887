// The attributes that a call gives, flattened into words so that two calls can be compared.
#pragma once

#include <bit>
#include <opweld/value.hpp>
#include <span>
#include <string_view>
#include <vector>

namespace opweld::hosts {

class Spelling {
 public:
  // Is followed by `count` calls of `add`, with numbers of the attribute's own kind.
  void start(int attribute, size_t count) {
    if (words_.empty()) words_.reserve(kUsualWords);
    add(count << kIndexBits | static_cast<uint64_t>(attribute));
  }
  void add(uint64_t bits) {
    words_.push_back(bits);
    hash_ = hash_ * 31 + bits;
  }
  void add_text(int attribute, std::string_view text) {
    start(attribute, text.size());
    for (const char letter : text) add(static_cast<unsigned char>(letter));
  }

  uint64_t hash() const { return hash_; }
  std::string_view bytes() const {
    return {reinterpret_cast<const char*>(words_.data()), std::span(words_).size_bytes()};
  }

  std::vector<Value> values(const OpweldOp& op) const {
    std::vector<Value> values;
    for (auto next = words_.begin(); next != words_.end();) {
      const OpweldAttributeInfo& info = *op.attributes[*next % (1U << kIndexBits)];
      Value& value = values.emplace_back();
      value.name = info.name;
      value.kind = static_cast<OpweldKind>(info.kind);
      for (uint64_t left = *next++ >> kIndexBits; left > 0; --left, ++next) {
        if (value.is_text()) {
          value.text += static_cast<char>(*next);
        } else if (value.is_real()) {
          value.floats.push_back(std::bit_cast<double>(*next));
        } else {
          value.ints.push_back(static_cast<int64_t>(*next));
        }
      }
    }
    return values;
  }

 private:
  static constexpr int kIndexBits = 16;
  static constexpr size_t kUsualWords = 64;

  std::vector<uint64_t> words_;
  uint64_t hash_ = 0;
};

}  // namespace opweld::hosts
