// The answers to the builder's questions, which are the same for both runtimes.
#pragma once

#include "errors.hpp"
#include "layer.hpp"

namespace opweld::tensorrt {

// A tensor over a whole profile. An extent may be OPWELD_UNKNOWN.
struct Profiled {
  nv::DataType type;
  bool is_linear;
  OpweldShape low, high;
};
using Tensors = std::span<const Profiled>;

// Refuses shapes that the operator takes nowhere in the profile. It reads no type.
OpweldBounds bound(const Layer& layer, Tensors in);
// Also refuses wrong types and formats.
OpweldBounds check(const Layer& layer, Tensors in, Tensors out);
uint64_t workspace_bytes(const Layer& layer, Tensors in);
// Whether some variant begins with these tensors: the inputs, then the outputs.
bool supports(const Layer& layer, Tensors first, int32_t inputs);
void output_types(const Layer& layer, std::span<const nv::DataType> in,
                  std::span<nv::DataType> out);
void output_shapes(const Layer& layer, std::span<const nv::DimsExprs> in,
                   std::span<nv::DimsExprs> out, nv::IExprBuilder& builder);
std::string timing_cache_id(const Layer& layer);

template <class Descriptor>
Profiled profile(const Descriptor& descriptor);

template <class Descriptor>
std::vector<Profiled> profile(const Descriptor* descriptors, int32_t count) {
  std::vector<Profiled> tensors(count);
  for (int32_t i = 0; i < count; ++i) tensors[i] = profile(descriptors[i]);
  return tensors;
}

// Adds to a runtime plugin the functions that both build interfaces have.
template <class Runtime, class Interface, class Descriptor>
class Building : public Runtime, public Interface {
 public:
  using Runtime::Runtime;

  nv::IPluginCapability* getCapabilityInterface(nv::PluginCapabilityType type) noexcept override {
    if (type == nv::PluginCapabilityType::kBUILD) return static_cast<Interface*>(this);
    return Runtime::getCapabilityInterface(type);
  }

  int32_t getNbOutputs() const noexcept override { return this->layer_.op().output_count; }

  int32_t getOutputDataTypes(nv::DataType* out, int32_t outputs, const nv::DataType* in,
                             int32_t inputs) const noexcept override {
    return status_of([&] { output_types(this->layer_, {in, in + inputs}, {out, out + outputs}); },
                     this->recorder());
  }

  bool supportsFormatCombination(int32_t position, const Descriptor* all, int32_t inputs,
                                 int32_t /*outputs*/) noexcept override {
    return attempt(
        false, [&] { return supports(this->layer_, profile(all, position + 1), inputs); },
        this->recorder());
  }

  int32_t configurePlugin(const Descriptor* in, int32_t inputs, const Descriptor* out,
                          int32_t outputs) noexcept override {
    const auto configure = [&] {
      const std::vector<Profiled> tensors = profile(in, inputs);
      check(this->layer_, tensors, profile(out, outputs));
      std::vector<int32_t> ranks(tensors.size());
      for (size_t i = 0; i < ranks.size(); ++i) ranks[i] = tensors[i].high.rank;
      this->layer_.set_ranks(std::move(ranks));
      this->runner_.connect(inputs);
    };
    return status_of(configure, this->recorder());
  }

  // From the shapes that it is given, never from remembered ones.
  size_t getWorkspaceSize(const Descriptor* in, int32_t inputs, const Descriptor* /*out*/,
                          int32_t /*outputs*/) const noexcept override {
    // It has no way to fail but to ask for more than any GPU has.
    constexpr uint64_t kTooMuch = uint64_t{1} << 60;
    const auto bytes = [&] {
      std::vector<Profiled> tensors = profile(in, inputs);
      // A safety descriptor has no least shape, and the answer must hold for any smaller one.
      if constexpr (!requires { in->min; }) {
        for (Profiled& tensor : tensors) tensor.low = {tensor.high.rank, {}};
      }
      return workspace_bytes(this->layer_, tensors);
    };
    return attempt(kTooMuch, bytes, this->recorder());
  }

  const char* getTimingCacheID() noexcept override {
    const auto identify = [this] {
      if (cache_id_.empty()) cache_id_ = timing_cache_id(this->layer_);
      return cache_id_.c_str();
    };
    return attempt(nullptr, identify, this->recorder());
  }

 private:
  std::string cache_id_;
};

}  // namespace opweld::tensorrt
