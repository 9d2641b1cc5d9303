// The part of rocprofiler-sdk 1.x's interface that we use. Ids are structs of one uint64_t there.
#pragma once

#include <cstddef>
#include <cstdint>

namespace otel_gpu::sources::hip::rocprofiler {

constexpr uint32_t kMajorVersion = 1;
constexpr int kConfigurationLocked = 16;
constexpr uint32_t kLossless = 2;
constexpr uint32_t kTracingCategory = 1;
constexpr uint32_t kAgentVersion = 1;
constexpr uint32_t kGpuAgent = 2;
constexpr int32_t kKernelSymbol = 2;

enum CallbackKind : uint32_t { kHipApi = 5, kMarkers = 7, kCodeObjects = 10 };
enum BufferKind : uint32_t { kCopies = 10, kDispatches = 11 };
enum Phase : uint32_t { kEnter = 1, kExit = 2 };  // also load and unload

struct ClientId {
  size_t size;
  const char* name;
  uint32_t handle;
};

struct Tool {
  size_t size;
  int (*initialize)(void* finalize, void* data);
  void (*finalize)(void* data);
  void* data;
};

struct CallbackRecord {
  uint64_t context;
  uint64_t thread;
  uint64_t correlation, external, ancestor;
  uint32_t kind;
  int32_t operation;
  uint32_t phase;
  void* payload;
};

// The union of arguments grows with HIP, so the result is found from the end.
struct HipPayload {
  static constexpr size_t kResultSize = 24;
  uint64_t size;
  char arguments[8];  // and onwards
};

struct MarkerPayload {
  uint64_t size;
  const char* message;
};

struct KernelSymbol {
  uint64_t size;
  uint64_t kernel;
  uint64_t code_object;
  const char* name;
  uint64_t kernel_object;
  uint32_t argument_size, argument_alignment, shared_memory, private_memory;
  uint32_t scalar_registers, vector_registers, accumulator_registers;
};

struct RecordHeader {
  uint32_t category;
  uint32_t kind;
  void* payload;
};

// How a record of work begins.
struct Work {
  uint64_t size;
  uint32_t kind;
  uint32_t operation;
  uint64_t correlation, external;
  uint64_t thread;
  uint64_t start_ns, end_ns;
};

struct Dispatch {
  Work work;
  uint64_t info_size;
  uint64_t agent, queue, kernel, dispatch;
  uint32_t private_memory, shared_memory;
  uint32_t block[3], work_items[3];
};

struct Copy {
  Work work;
  uint64_t destination_agent, source_agent;
  uint64_t bytes;
};

struct Agent {
  uint64_t size;
  uint64_t id;
  uint32_t type;
  char unread[264];
  int32_t logical_node;  // what HSA calls the driver's node
};

using Configure = Tool* (*)(uint32_t version, const char*, uint32_t priority, ClientId*);
using CallbackFunction = void (*)(CallbackRecord, void* user_data, void* data);
using BufferFunction = void (*)(uint64_t context, uint64_t buffer, RecordHeader**, size_t count,
                                void* data, uint64_t dropped);
using AgentsFunction = int (*)(uint32_t version, const void** agents, size_t count, void* data);

}  // namespace otel_gpu::sources::hip::rocprofiler
