// The layouts of rocprofiler-sdk 1.x, as its stand-in writes them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace standin::amd::sdk {

enum Service : uint32_t { kHipApi = 5, kMarkers = 7, kCodeObjects = 10 };
enum Buffered : uint32_t { kCopies = 10, kDispatches = 11 };
constexpr int kOperationNotFound = 5, kLocked = 16;

struct ClientId {
  size_t size;
  const char* name;
  uint32_t handle;
};

struct Tool {
  size_t size;
  int (*initialize)(void (*)(ClientId), void*);
  void (*finalize)(void*);
  void* data;
};

struct CallbackRecord {
  uint64_t context, thread, correlation[3];
  uint32_t kind, operation, phase;
  void* payload;
};

struct HipPayload {
  uint64_t size = sizeof(HipPayload);
  char arguments[88] = {};
  int result = 0;
  char larger_results[20] = {};
};

struct Symbol {
  uint64_t size, kernel, code_object;
  const char* name;
  uint64_t kernel_object;
  uint32_t segments[4], scalar_registers, vector_registers, accumulator_registers;
  uint64_t entry[2];
};

struct Header {
  uint32_t category, kind;
  void* payload;
};

struct Record {
  uint64_t size;
  uint32_t kind, operation;
  uint64_t correlation[2], thread, start, end;
  union {
    struct {
      uint64_t size, agent, queue, kernel, id;
      uint32_t private_memory, shared_memory, workgroup[3], grid[3];
      uint8_t reserved[56];
    } dispatch;
    struct {
      uint64_t destination, source, bytes, addresses[2];
    } copy;
  };
};
static_assert(sizeof(Record) == 184);

struct Agent {
  uint64_t size, id;
  uint32_t type;
  char properties[260];
  uint32_t node;
  int32_t logical_node, logical_node_of_type;
  char rest[20];
};

using Configure = Tool*(uint32_t, const char*, uint32_t, ClientId*);
using Callback = void (*)(CallbackRecord, void*, void*);
using BufferCallback = void (*)(uint64_t, uint64_t, Header**, size_t, void*, uint64_t);

}  // namespace standin::amd::sdk
