// The part of XLA's foreign function interface that the adapter uses, so that building it needs no
// jaxlib. tests/jax_engine/layout.cpp holds it to jaxlib's own header.
#pragma once

#include <cstddef>
#include <cstdint>

namespace opweld::xla {

// Everything below is the same from version 0.1 to this one.
inline constexpr int kMajor = 0;
inline constexpr int kNewestMinor = 6;

inline constexpr int32_t kMetadataExtension = 1;
inline constexpr int32_t kInvalidArgument = 3, kInternal = 13;  // error codes
inline constexpr int32_t kStringAttribute = 4;
inline constexpr int32_t kExecuteStage = 3;
inline constexpr uint32_t kCommandBufferCompatible = 1;

enum class DataType : int32_t {
  Pred = 1,
  S8,
  S16,
  S32,
  S64,
  U8,
  U16,
  U32,
  U64,
  F16,
  F32,
  F64,
  Bf16 = 16
};

struct Error;
struct Context;

struct Extension {
  size_t size;
  int32_t type;
  Extension* next;
};

// How nearly every struct starts.
struct Header {
  size_t size;
  Extension* extension;
};

struct Version {
  Header header;
  int major, minor;
};

struct Metadata {
  size_t size;
  Version version;
  uint32_t traits;
};

struct MetadataExtension {
  Extension base;
  Metadata* metadata;
};

struct Buffer {
  Header header;
  DataType type;
  void* data;
  int64_t rank;
  const int64_t* dims;
};

struct Bytes {
  const char* data;
  size_t size;
};

// Arguments or results. XLA has no kind but buffers.
struct Buffers {
  Header header;
  int64_t count;
  const int32_t* kinds;
  const Buffer* const* items;
};

// Sorted by name.
struct Attributes {
  Header header;
  int64_t count;
  const int32_t* kinds;
  const Bytes* const* names;
  const void* const* items;
};

struct CreateError {
  Header header;
  const char* message;
  int32_t code;
};

struct DestroyError {
  Header header;
  Error* error;
};

template <class T>
struct Query {
  Header header;
  Context* context;
  T answer;
};

struct Allocate {
  Header header;
  Context* context;
  size_t bytes, alignment;
  void* data;
};

struct Free {
  Header header;
  Context* context;
  size_t bytes;
  void* data;
};

struct Schedule {
  Header header;
  Context* context;
  void (*task)(void*);
  void* argument;
};

struct Api {
  Header header;
  Version version;
  const void* internal;
  Error* (*create_error)(CreateError*);
  const void* unused_a;
  void (*destroy_error)(DestroyError*);
  const void* unused_b;
  Error* (*stream)(Query<void*>*);
  const void* unused_c[4];
  Error* (*allocate)(Allocate*);
  Error* (*free)(Free*);
  Error* (*schedule)(Schedule*);
  Error* (*thread_count)(Query<int64_t*>*);
  const void* unused_d[4];
  Error* (*device_ordinal)(Query<int32_t>*);
};

struct CallFrame {
  Header header;
  const Api* api;
  Context* context;
  int32_t stage;
  Buffers arguments;
  Buffers results;
  Attributes attributes;
};

}  // namespace opweld::xla
