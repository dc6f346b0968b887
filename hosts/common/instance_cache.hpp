// For engines that have no per-node object, and pass the attributes with every call.
#pragma once

#include <mutex>
#include <optional>
#include <opweld/library.hpp>
#include <string>
#include <unordered_map>

#include "last_plan.hpp"
#include "spelling.hpp"
#include "thread_slot.hpp"

namespace opweld::hosts {

struct RecentCall {
  static constexpr int kBits = 7;  // a model has few sets of attributes

  std::optional<Instance> instance;
  std::string attributes;
  OpweldDevice device{};
  LastPlan plan;
};

// It never holds a tensor's data, so nothing in it goes stale.
class InstanceCache {
 public:
  InstanceCache(Library library, const OpweldOp& op) : library_(library), op_(op) {}

  Instance get(std::span<const Value> attributes, OpweldDevice device) {
    std::string key(reinterpret_cast<const char*>(&device), sizeof device);
    for (const Value& value : attributes) {
      const OpweldValue view = value.view();
      const int64_t header[] = {view.kind, view.count};
      key.append(value.name).push_back('\0');
      key.append(reinterpret_cast<const char*>(header), sizeof header);
      if (view.count == 0) continue;
      key.append(static_cast<const char*>(view.data),
                 static_cast<size_t>(view.count) * (value.is_text() ? 1 : 8));
    }
    return find(key, [&] { return Instance(library_, op_, attributes, {}, device); });
  }

  // Valid until this thread asks any cache again. To repeat a call takes no lock.
  RecentCall& recent(const Spelling& attributes, OpweldDevice device) {
    auto& call = thread_slot<RecentCall>(reinterpret_cast<uintptr_t>(&op_) ^ attributes.hash());
    if (!call.instance || &call.instance->op() != &op_ || call.attributes != attributes.bytes() ||
        call.device != device) {
      call.instance.reset();
      call.attributes = attributes.bytes();
      call.device = device;
      call.plan.clear();
      call.instance = get(attributes.values(op_), device);
    }
    return call;
  }

  // For a call that carries the saved state.
  Instance load(std::string_view state, OpweldDevice device) {
    std::string key;
    key.assign(reinterpret_cast<const char*>(&device), sizeof device).append(1, '\0').append(state);
    return find(key, [&] { return Instance::load(library_, op_, state, device); });
  }

  const Library& library() const { return library_; }
  const OpweldOp& op() const { return op_; }

 private:
  static constexpr size_t kMostInstances = 256;

  template <class Create>
  Instance find(const std::string& key, const Create& create) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = instances_.find(key); found != instances_.end()) return found->second;
    // An attribute that changes with every call must not fill the memory.
    if (instances_.size() == kMostInstances) instances_.clear();
    return instances_.emplace(key, create()).first->second;
  }

  Library library_;
  const OpweldOp& op_;
  std::mutex mutex_;
  std::unordered_map<std::string, Instance> instances_;
};

}  // namespace opweld::hosts
