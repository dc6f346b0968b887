// The entry point that makes a library file a custom-op library, and the tables that it offers.
#include <algorithm>
#include <deque>
#include <map>
#include <mutex>

#include "kernel.hpp"
#include "shapes.hpp"

namespace opweld::ort {
namespace {

constexpr const char* kCpuProvider = "CPUExecutionProvider";
constexpr const char* kCudaProvider = "CUDAExecutionProvider";
constexpr const char* kNoProvider = "OpweldTypesOnly";

bool any_input(std::span<const OpweldTensorInfo* const> inputs, uint32_t flags) {
  return std::ranges::any_of(inputs, [=](auto* input) { return (input->flags & flags) != 0; });
}

// ONNX Runtime takes a node's output types from the first table that fits its inputs, and its
// kernel from the first provider with one that fits. So each variant has a table, which is CUDA's
// if it has a CUDA kernel and otherwise nobody's. Last comes the CPU's, which takes any types, so
// that it is the library that refuses wrong ones and names the input.
class Table : public CustomOp {
 public:
  // `variant` is null for the CPU's table.
  Table(const Engine& engine, Library library, const OpweldOp& op, const OpweldVariantInfo* variant)
      : CustomOp{}, engine_(engine), library_(library), op_(op), variant_(variant) {
    version = kOldestVersion;
    add_description();
    add_life_cycle();
  }

 private:
  static const Table& of(const CustomOp* self) { return *static_cast<const Table*>(self); }

  const char* provider() const {
    if (variant_ == nullptr) return kCpuProvider;
    for (int k = 0; k < op_.kernel_count; ++k) {
      const bool exists = (variant_->kernels >> k & 1) != 0;
      if (exists && op_.kernels[k]->device_type == OPWELD_CUDA) return kCudaProvider;
    }
    return kNoProvider;
  }

  ElementType output_type(size_t i) const {
    if (variant_ != nullptr) return to_engine(variant_->outputs[i]);
    const OpweldType first = op_.variants[0]->outputs[i];
    const bool is_fixed = std::ranges::all_of(std::span(op_.variants, op_.variant_count),
                                              [&](auto* v) { return v->outputs[i] == first; });
    return is_fixed ? to_engine(first) : ElementType::Undefined;
  }

  // A weight may be an attribute instead, and the inputs after it may then move up.
  bool may_leave_out(size_t input) const {
    return any_input({op_.inputs + input, 1}, OPWELD_TENSOR_OPTIONAL) ||
           any_input({op_.inputs, input + 1}, OPWELD_TENSOR_WEIGHT);
  }

  void add_description() {
    GetName = [](const CustomOp* self) { return of(self).op_.model_name; };
    GetExecutionProviderType = [](const CustomOp* self) { return of(self).provider(); };
    GetInputTypeCount = [](const CustomOp* self) -> size_t { return of(self).op_.input_count; };
    GetOutputTypeCount = [](const CustomOp* self) -> size_t { return of(self).op_.output_count; };
    GetInputType = [](const CustomOp* self, size_t i) {
      const OpweldVariantInfo* variant = of(self).variant_;
      return variant != nullptr ? to_engine(variant->inputs[i]) : ElementType::Undefined;
    };
    GetOutputType = [](const CustomOp* self, size_t i) { return of(self).output_type(i); };
    GetInputCharacteristic = [](const CustomOp* self, size_t i) {
      return of(self).may_leave_out(i) ? Presence::Optional : Presence::Required;
    };
    GetOutputCharacteristic = [](const CustomOp* self, size_t i) {
      const bool is_count = (of(self).op_.outputs[i]->flags & OPWELD_TENSOR_COUNT) != 0;
      return is_count ? Presence::Optional : Presence::Required;
    };
    GetInputMemoryType = [](const CustomOp*, size_t) { return MemoryType::Default; };
  }

  void add_life_cycle() {
    CreateKernelV2 = [](const CustomOp* self, const OrtApi*, const OrtKernelInfo* info, void** to) {
      const Table& table = of(self);
      return table.engine_.guard(
          [&] { *to = new Kernel(table.engine_, table.library_, table.op_, info); });
    };
    KernelComputeV2 = [](void* kernel, OrtKernelContext* context) {
      return static_cast<const Kernel*>(kernel)->compute(context);
    };
    KernelDestroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
    // Older versions crash on the way to a shape function if an input's name is empty.
    const bool has_gaps = any_input({op_.inputs, static_cast<size_t>(op_.input_count)},
                                    OPWELD_TENSOR_OPTIONAL | OPWELD_TENSOR_WEIGHT);
    if (has_gaps && engine_.version() < 24) return;
    InferOutputShapeFn = [](const CustomOp* self, OrtShapeInferContext* node) -> Status {
      const Table& table = of(self);
      const Engine& engine = table.engine_;
      engine.succeeds(engine.guard([&] { infer_shapes(engine, table.library_, table.op_, node); }));
      return nullptr;
    };
  }

  const Engine& engine_;
  Library library_;
  const OpweldOp& op_;
  const OpweldVariantInfo* variant_;
};

// This library's operators, for one copy of ONNX Runtime. Sessions borrow it, so it is never freed.
class Domain {
 public:
  Domain(const Engine& engine, Library library) : engine_(engine), library_(library) {
    handle_ = engine_.get<OrtCustomOpDomain*>(engine_.CreateCustomOpDomain, library->domain);
    for (const OpweldOp* op : library.ops()) {
      for (const OpweldVariantInfo* variant : std::span(op->variants, op->variant_count)) {
        add(*op, variant);
      }
      add(*op, nullptr);
    }
  }

  // ONNX Runtime refuses a domain that comes twice, but only later, and without saying whose it is.
  // So the options remember which file each domain came from.
  void add_to(OrtSessionOptions* options) const {
    const std::string key = std::string("opweld.library.") + library_->domain;
    const std::string file = file_name();
    if (engine_.get<int>(engine_.HasSessionConfigEntry, options, key.c_str()) == 0) {
      engine_.check(engine_.AddSessionConfigEntry(options, key.c_str(), file.c_str()));
      engine_.check(engine_.AddCustomOpDomain(options, handle_));
      return;
    }
    auto size = engine_.get<size_t>(engine_.GetSessionConfigEntry, options, key.c_str(), nullptr);
    std::string earlier(size, '\0');
    engine_.check(engine_.GetSessionConfigEntry(options, key.c_str(), earlier.data(), &size));
    earlier.pop_back();
    if (earlier == file) return;
    throw Error("a session takes one library for each domain, and '" +
                std::string(library_->domain) + "' is that of both " + earlier + " and " + file +
                "; give one another domain, or build their sources into one library");
  }

 private:
  void add(const OpweldOp& op, const OpweldVariantInfo* variant) {
    const Table& table = tables_.emplace_back(engine_, library_, op, variant);
    engine_.check(engine_.CustomOpDomain_Add(handle_, &table));
  }

  std::string file_name() const {
    Dl_info found{};
    return dladdr(library_.table(), &found) != 0 ? found.dli_fname : "a library";
  }

  Engine engine_;
  Library library_;
  OrtCustomOpDomain* handle_;
  std::deque<Table> tables_;
};

const Domain& domain_for(const ApiBase* base, const Engine& engine) {
  static std::mutex mutex;
  static auto* const kDomains = new std::map<const ApiBase*, Domain>;
  const std::scoped_lock lock(mutex);
  return kDomains->try_emplace(base, engine, Library(opweld_library())).first->second;
}

}  // namespace

extern "C" OPWELD_EXPORT Status RegisterCustomOps(OrtSessionOptions* options, const ApiBase* base) {
  const Engine engine(*base);
  return engine.guard([&] {
    if (engine.version() < kOldestVersion) {
      throw Error("opweld needs ONNX Runtime 1." + std::to_string(kOldestVersion) +
                  " or later, got " + base->GetVersionString());
    }
    domain_for(base, engine).add_to(options);
  });
}

}  // namespace opweld::ort
