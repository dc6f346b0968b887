#include "registry.hpp"

#include <algorithm>
#include <cstring>

#include "rule.hpp"
#include "text.hpp"

namespace opweld::detail {
namespace {

constexpr std::string_view kBuiltInDomain = "opweld";

struct Records {
  std::vector<OpRecord> ops;
  std::vector<KernelRecord> kernels;
};

Records& records() {
  static Records all;
  return all;
}

// Built-in operators in another domain's library are only there to be called.
std::string_view exported_domain(const std::vector<std::unique_ptr<Definition>>& definitions) {
  std::string_view domain = kBuiltInDomain;
  for (const auto& definition : definitions) {
    if (definition->internal || definition->domain == kBuiltInDomain) continue;
    if (domain != kBuiltInDomain && domain != definition->domain) {
      refuse(definition->name, ": a library has one domain; expected \"", domain, "\", got \"",
             definition->domain, "\"");
    }
    domain = definition->domain;
  }
  return domain;
}

}  // namespace

void add_op(OpRecord record) { records().ops.push_back(std::move(record)); }

void add_kernel(const void* id, const void* tag, const Kernel& kernel) {
  records().kernels.push_back({id, tag, kernel});
}

Registry::Registry() {
  std::string where;
  try {
    if (records().ops.empty())
      refuse("the library has no operator; add OPWELD_OP(Name, \"domain\")");
    for (const OpRecord& record : records().ops) {
      where = concat(record.name, ": ");
      definitions.push_back(std::make_unique<Definition>(record, records().kernels));
      check_strings(*definitions.back());
    }
    where.clear();
    domain = exported_domain(definitions);
    for (const auto& definition : definitions) {
      if (definition->internal || definition->domain != domain) continue;
      for (const OpweldOp* other : exported) {
        if (std::strcmp(other->snake_name, definition->snake_name) == 0 ||
            std::strcmp(other->model_name, definition->model_name) == 0) {
          refuse(definition->name, ": its name is also that of ", other->name);
        }
      }
      exported.push_back(definition.get());
    }
    std::ranges::sort(exported, {}, [](const OpweldOp* op) { return std::string_view(op->name); });
  } catch (const std::exception& mistake) {
    error = where + mistake.what();
    exported.clear();
  }
}

const Registry& registry() {
  // Never destroyed: an engine may release its instances after static destructors have run.
  static const Registry* const kAll = new Registry;
  return *kAll;
}

std::pair<const Definition*, int32_t> find_variant(const void* tag) {
  for (const auto& definition : registry().definitions) {
    for (size_t v = 0; v < definition->layouts.size(); ++v) {
      if (definition->layouts[v].record.tag == tag) {
        return {definition.get(), static_cast<int32_t>(v)};
      }
    }
  }
  refuse("it calls an operator that no OPWELD_OP registers for these types");
}

}  // namespace opweld::detail
