// Compiles only if the adapter's declarations agree with jaxlib's header.
#if __has_include(<xla/ffi/api/c_api.h>)
#include <xla/ffi/api/c_api.h>

#include "../../hosts/jax/xla_ffi.hpp"

using namespace opweld::xla;

#define SAME(Ours, ours, Theirs, theirs)                                      \
  static_assert(offsetof(Ours, ours) == offsetof(XLA_FFI_##Theirs, theirs) && \
                sizeof(Ours::ours) == sizeof(XLA_FFI_##Theirs::theirs))
// For a struct that the adapter fills: its last field, and that XLA expects no more.
#define LAST(Ours, ours, Theirs, theirs) \
  SAME(Ours, ours, Theirs, theirs);      \
  static_assert(sizeof(Ours) >= XLA_FFI_##Theirs##_STRUCT_SIZE)
#define EQUAL(ours, theirs) static_assert(static_cast<int>(ours) == XLA_FFI_##theirs)

EQUAL(kMajor, API_MAJOR);
EQUAL(kMetadataExtension, Extension_Metadata);
EQUAL(kInvalidArgument, Error_Code_INVALID_ARGUMENT);
EQUAL(kInternal, Error_Code_INTERNAL);
EQUAL(kStringAttribute, AttrType_STRING);
EQUAL(kExecuteStage, ExecutionStage_EXECUTE);
EQUAL(kCommandBufferCompatible, HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE);
EQUAL(DataType::Pred, DataType_PRED);
EQUAL(DataType::S8, DataType_S8);
EQUAL(DataType::S16, DataType_S16);
EQUAL(DataType::S32, DataType_S32);
EQUAL(DataType::S64, DataType_S64);
EQUAL(DataType::U8, DataType_U8);
EQUAL(DataType::U16, DataType_U16);
EQUAL(DataType::U32, DataType_U32);
EQUAL(DataType::U64, DataType_U64);
EQUAL(DataType::F16, DataType_F16);
EQUAL(DataType::F32, DataType_F32);
EQUAL(DataType::F64, DataType_F64);
EQUAL(DataType::Bf16, DataType_BF16);

SAME(Version, major, Api_Version, major_version);
LAST(Version, minor, Api_Version, minor_version);
SAME(Metadata, version, Metadata, api_version);
SAME(Metadata, traits, Metadata, traits);
SAME(MetadataExtension, base, Metadata_Extension, extension_base);
SAME(MetadataExtension, base.type, Metadata_Extension, extension_base.type);
SAME(MetadataExtension, metadata, Metadata_Extension, metadata);
SAME(Buffer, type, Buffer, dtype);
SAME(Buffer, data, Buffer, data);
SAME(Buffer, rank, Buffer, rank);
SAME(Buffer, dims, Buffer, dims);
SAME(Bytes, data, ByteSpan, ptr);
SAME(Bytes, size, ByteSpan, len);
SAME(Buffers, count, Args, size);
SAME(Buffers, items, Args, args);
SAME(Buffers, count, Rets, size);
SAME(Buffers, items, Rets, rets);
SAME(Attributes, count, Attrs, size);
SAME(Attributes, kinds, Attrs, types);
SAME(Attributes, names, Attrs, names);
SAME(Attributes, items, Attrs, attrs);
SAME(CreateError, message, Error_Create_Args, message);
LAST(CreateError, code, Error_Create_Args, errc);
LAST(DestroyError, error, Error_Destroy_Args, error);
SAME(Query<void*>, context, Stream_Get_Args, ctx);
LAST(Query<void*>, answer, Stream_Get_Args, stream);
SAME(Query<int64_t*>, context, ThreadPool_NumThreads_Args, ctx);
LAST(Query<int64_t*>, answer, ThreadPool_NumThreads_Args, num_threads);
SAME(Query<int32_t>, context, DeviceOrdinal_Get_Args, ctx);
LAST(Query<int32_t>, answer, DeviceOrdinal_Get_Args, device_ordinal);
SAME(Allocate, context, DeviceMemory_Allocate_Args, ctx);
SAME(Allocate, bytes, DeviceMemory_Allocate_Args, size);
SAME(Allocate, alignment, DeviceMemory_Allocate_Args, alignment);
LAST(Allocate, data, DeviceMemory_Allocate_Args, data);
SAME(Free, context, DeviceMemory_Free_Args, ctx);
SAME(Free, bytes, DeviceMemory_Free_Args, size);
LAST(Free, data, DeviceMemory_Free_Args, data);
SAME(Schedule, context, ThreadPool_Schedule_Args, ctx);
SAME(Schedule, task, ThreadPool_Schedule_Args, task);
LAST(Schedule, argument, ThreadPool_Schedule_Args, data);
SAME(Api, version, Api, api_version);
SAME(Api, create_error, Api, XLA_FFI_Error_Create);
SAME(Api, destroy_error, Api, XLA_FFI_Error_Destroy);
SAME(Api, stream, Api, XLA_FFI_Stream_Get);
SAME(Api, allocate, Api, XLA_FFI_DeviceMemory_Allocate);
SAME(Api, free, Api, XLA_FFI_DeviceMemory_Free);
SAME(Api, schedule, Api, XLA_FFI_ThreadPool_Schedule);
SAME(Api, thread_count, Api, XLA_FFI_ThreadPool_NumThreads);
SAME(Api, device_ordinal, Api, XLA_FFI_DeviceOrdinal_Get);
SAME(CallFrame, header.extension, CallFrame, extension_start);
SAME(CallFrame, api, CallFrame, api);
SAME(CallFrame, context, CallFrame, ctx);
SAME(CallFrame, stage, CallFrame, stage);
SAME(CallFrame, arguments, CallFrame, args);
SAME(CallFrame, results, CallFrame, rets);
SAME(CallFrame, attributes, CallFrame, attrs);
#endif
