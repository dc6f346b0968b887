#include "state.hpp"

#include <array>
#include <bit>
#include <cstring>
#include <deque>
#include <opweld/library.hpp>

#include "instance.hpp"
#include "text.hpp"

namespace opweld::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr std::string_view kMagic = "OPWD";
constexpr uint32_t kFormat = 1;
constexpr size_t kLengthOffset = 8;
constexpr size_t kHeaderBytes = 16;

// CRC-32 as in zlib, eight bytes at a time, since constants can be large.
uint32_t checksum(std::string_view bytes) {
  static constexpr auto kTables = [] {
    std::array<std::array<uint32_t, 256>, 8> tables{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t crc = byte;
      for (auto& table : tables) {
        for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0xedb88320);
        table[byte] = crc;
      }
    }
    return tables;
  }();
  uint32_t crc = 0xffffffff;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data(), sizeof word);
    word ^= crc;
    crc = 0;
    for (size_t i = 0; i < 8; ++i) crc ^= kTables[7 - i][(word >> (8 * i)) & 0xff];
  }
  for (const char byte : bytes)
    crc = (crc >> 8) ^ kTables[0][(crc ^ static_cast<uint8_t>(byte)) & 0xff];
  return ~crc;
}

struct Writer {
  std::string bytes;

  template <class T>
  void number(T value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void block(const void* data, size_t size) {
    number<uint64_t>(size);
    if (size > 0) bytes.append(static_cast<const char*>(data), size);
  }
  void text(std::string_view value) { block(value.data(), value.size()); }
};

struct Reader {
  std::string_view rest;

  std::string_view take(uint64_t size) {
    if (size > rest.size()) refuse("the saved state is damaged: a field runs past its end");
    const std::string_view taken = rest.substr(0, size);
    rest.remove_prefix(size);
    return taken;
  }
  template <class T>
  T number() {
    T value;
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  std::string_view block() { return take(number<uint64_t>()); }
  template <class T>
  std::vector<T> array() {
    Reader items{block()};
    std::vector<T> result;
    while (!items.rest.empty()) result.push_back(items.number<T>());
    return result;
  }
};

// Checks the envelope and returns what is inside it.
Reader open_envelope(std::string_view state) {
  if (state.size() < kHeaderBytes + sizeof(uint32_t) || !state.starts_with(kMagic)) {
    refuse("expected opweld's saved state, got ", state.size(), " bytes of something else");
  }
  Reader reader{state.substr(kMagic.size())};
  if (const auto format = reader.number<uint32_t>(); format != kFormat) {
    refuse("the saved state has format ", format, ", and this library reads format ", kFormat);
  }
  if (const auto length = reader.number<uint64_t>(); length != state.size()) {
    refuse("the saved state is damaged: expected ", length, " bytes, got ", state.size());
  }
  const size_t end = state.size() - sizeof(uint32_t);
  if (Reader{state.substr(end)}.number<uint32_t>() != checksum(state.substr(0, end))) {
    refuse("the saved state is damaged: its checksum is wrong");
  }
  reader.rest.remove_suffix(sizeof(uint32_t));
  return reader;
}

Value read_attribute(Reader& reader) {
  Value value;
  value.name = reader.block();
  const auto kind = reader.number<uint32_t>();
  if (kind > OPWELD_KIND_FLOATS) refuse("the saved state has an attribute of unknown kind ", kind);
  value.kind = static_cast<OpweldKind>(kind);
  if (value.is_text()) {
    value.text = reader.block();
  } else if (value.is_real()) {
    value.floats = reader.array<double>();
  } else {
    value.ints = reader.array<int64_t>();
  }
  return value;
}

Constant read_constant(Reader& reader) {
  const std::string_view name = reader.block();
  const auto type = reader.number<OpweldType>();
  const std::vector<int64_t> dims = reader.array<int64_t>();
  const std::string_view data = reader.block();
  uint64_t bytes = type.bits / 8U;
  bool valid = bytes > 0;
  for (const int64_t extent : dims) {
    valid &= extent >= 0 && !__builtin_mul_overflow(bytes, extent, &bytes);
  }
  if (!valid || bytes != data.size()) {
    refuse("the saved state is damaged: the data of '", name, "' does not match its shape");
  }
  return {name, View(data.data(), type, dims.data(), dims.size(), kCpu)};
}

}  // namespace

std::string save_state(const OpweldInstance& instance) {
  const Definition& definition = instance.definition();
  Writer writer{std::string(kMagic)};
  writer.number(kFormat);
  writer.number<uint64_t>(0);
  writer.text(definition.domain);
  writer.text(definition.name);
  writer.number(definition.version);

  writer.number(static_cast<uint32_t>(instance.attributes().size()));
  for (const Value& value : instance.attributes()) {
    const OpweldValue view = value.view();
    writer.text(value.name);
    writer.number(static_cast<uint32_t>(value.kind));
    writer.block(view.data, static_cast<size_t>(view.count) * (value.is_text() ? 1 : 8));
  }
  for (size_t i = 0; i < static_cast<size_t>(definition.input_count); ++i) {
    const Stored* constant = instance.constant(i);
    if (constant == nullptr) continue;
    writer.text(definition.inputs[i]->name);
    writer.number(constant->type);
    writer.block(constant->shape.dims, static_cast<size_t>(constant->shape.rank) * sizeof(int64_t));
    writer.block(constant->host.get(), constant->bytes);
  }

  const uint64_t length = writer.bytes.size() + sizeof(uint32_t);
  std::memcpy(&writer.bytes[kLengthOffset], &length, sizeof length);
  writer.number(checksum(writer.bytes));
  return std::move(writer.bytes);
}

std::unique_ptr<OpweldInstance> load_state(const Definition& definition, std::string_view state,
                                           OpweldDevice device) {
  Reader reader = open_envelope(state);
  const std::string_view domain = reader.block();
  const std::string_view name = reader.block();
  const auto version = reader.number<int32_t>();
  if (domain != definition.domain || name != definition.name || version != definition.version) {
    refuse("expected the saved state of ", definition.domain, "::", definition.name, " version ",
           definition.version, ", got that of ", domain, "::", name, " version ", version);
  }
  std::deque<Value> attributes;
  std::vector<OpweldValue> views;
  for (auto left = reader.number<uint32_t>(); left > 0; --left) {
    views.push_back(attributes.emplace_back(read_attribute(reader)).view());
  }
  std::vector<Constant> constants;
  while (!reader.rest.empty()) constants.push_back(read_constant(reader));
  const std::vector<OpweldTensor> placed = place_constants(definition, constants);
  return std::make_unique<OpweldInstance>(
      definition, OpweldCreateInfo{sizeof(OpweldCreateInfo), static_cast<int32_t>(views.size()),
                                   views.data(), placed.data(), device, OPWELD_ANY});
}

}  // namespace opweld::detail
