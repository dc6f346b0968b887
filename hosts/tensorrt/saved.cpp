#include "saved.hpp"

#include <cstring>

#include "fields.hpp"

namespace opweld::tensorrt {
namespace {

constexpr const char* kStateField = "opweld_state";
// As int32: the format, the omitted inputs, the rank of each connected input, and a checksum.
constexpr const char* kInputsField = "opweld_inputs";
constexpr int32_t kFormat = 1;
constexpr int32_t kFixedWords = 3;

// FNV-1a by words, so that a change of any one word shows.
int32_t checksum(std::span<const int32_t> words) {
  uint32_t sum = 2166136261U;
  for (const int32_t word : words) sum = (sum ^ static_cast<uint32_t>(word)) * 16777619U;
  return static_cast<int32_t>(sum);
}

const nv::PluginField& find(const Operator& source, std::span<const nv::PluginField> fields,
                            std::string_view name, nv::PluginFieldType type) {
  for (const nv::PluginField& field : fields) {
    if (name == field.name && field.type == type) return field;
  }
  source.refuse("expected the fields that the plugin saved, and " + quoted(name) +
                " is missing or has another type");
}

std::vector<int32_t> read_words(const Operator& source, const nv::PluginField& field) {
  std::vector<int32_t> words(std::min<int32_t>(field.length, kFixedWords + OPWELD_MAX_TENSORS));
  if (!words.empty()) std::memcpy(words.data(), field.data, words.size() * sizeof(int32_t));
  if (!words.empty() && words[0] != kFormat) {
    source.refuse("the saved state's " + quoted(field.name) + " has format " +
                  std::to_string(words[0]) + ", and this library reads format " +
                  std::to_string(kFormat));
  }
  if (field.length < kFixedWords || field.length != std::ssize(words) ||
      words.back() != checksum(std::span(words).first(words.size() - 1))) {
    source.refuse("the saved state is damaged: the checksum of " + quoted(field.name) +
                  " is wrong");
  }
  return words;
}

}  // namespace

const nv::PluginFieldCollection* SavedFields::save(const Layer& layer) {
  const std::string_view state = layer.instance().save();
  if (state.size() > INT32_MAX) {
    layer.source().refuse("TensorRT saves up to 2 GiB in a field, got " +
                          std::to_string(state.size()) + " bytes; pass the weights as inputs");
  }
  words_ = {kFormat, static_cast<int32_t>(layer.omitted())};
  for (const int32_t rank : layer.ranks()) words_.push_back(rank);
  words_.push_back(checksum(words_));
  fields_[0] = {kStateField, state.data(), nv::PluginFieldType::kUNKNOWN,
                static_cast<int32_t>(state.size())};
  fields_[1] = {kInputsField, words_.data(), nv::PluginFieldType::kINT32,
                static_cast<int32_t>(words_.size())};
  collection_ = {2, fields_};
  return &collection_;
}

Layer load_layer(const Operator& source, const nv::PluginFieldCollection* fields,
                 OpweldDevice storage) {
  const auto all = checked_fields(source, fields);
  const nv::PluginField& state = find(source, all, kStateField, nv::PluginFieldType::kUNKNOWN);
  const auto words =
      read_words(source, find(source, all, kInputsField, nv::PluginFieldType::kINT32));
  const std::string_view bytes(static_cast<const char*>(state.data), state.length);
  Layer layer(source, Instance::load(source.library, source.op, bytes, storage),
              static_cast<uint32_t>(words[1]));
  if (words.size() > kFixedWords) layer.set_ranks({words.begin() + 2, words.end() - 1});
  return layer;
}

}  // namespace opweld::tensorrt
