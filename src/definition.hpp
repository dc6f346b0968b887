// One operator: its variants, its kernels, and its description in the C ABI.
#pragma once

#include <deque>
#include <memory>
#include <span>

#include "layout.hpp"

namespace opweld::detail {

struct KernelRecord {
  const void* id;
  const void* tag;
  Kernel kernel;
};

class Definition : public OpweldOp {
 public:
  // Refuses a definition with a mistake in it.
  Definition(const OpRecord& record, std::span<const KernelRecord> all_kernels);
  Definition(const Definition&) = delete;
  Definition& operator=(const Definition&) = delete;

  // Names, shape strings and attributes are the same in every variant.
  const Layout& fields() const { return layouts.front(); }

  std::vector<Layout> layouts;  // the variants, then the oracles
  bool internal;

 private:
  void check_names() const;
  void add_kernels(std::span<const KernelRecord> all_kernels);
  void describe_members();
  void describe_variants();

  // Keeps an array of the description alive.
  template <class T>
  const T* keep(std::vector<T> items);
  template <class T>
  const T* const* keep_each(std::vector<T> items);

  std::string snake_name_;
  std::deque<std::shared_ptr<void>> kept_;
};

}  // namespace opweld::detail
