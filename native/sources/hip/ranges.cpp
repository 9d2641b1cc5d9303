#include "sources/hip/ranges.h"

#include <iterator>

#include "sources/common/library.h"
#include "sources/hip/recorder.h"

namespace otel_gpu::sources::hip {
namespace {

struct OpenRange {
  const otel_gpu_host* host;
  uint64_t id;
};

// Ranges nested deeper than this are counted, so that pops stay paired, but not recorded.
thread_local OpenRange open_ranges[64];
thread_local size_t depth;

}  // namespace

void record_range(uint32_t operation, const char* message) noexcept {
  const Recorder* recorder = Recorder::current();
  const otel_gpu_host* host = recorder ? recorder->host() : nullptr;
  if (operation == roctx::kPush && depth++ < std::size(open_ranges)) {
    otel_gpu_range range{};
    range.name = message ? message : "";
    open_ranges[depth - 1] = {host, host ? host->open_range(host, &range) : 0};
  } else if (operation == roctx::kPop && depth > 0 && --depth < std::size(open_ranges)) {
    const OpenRange& range = open_ranges[depth];
    if (range.id) range.host->close_range(range.host, range.id, nullptr, 0);
  }
}

void listen_to_old_roctx() {
  void (*listen)(int (*)(uint32_t domain, uint32_t operation, void* data));
  if (!Library::already_loaded("libroctx64.so").resolve("roctxRegisterTracerCallback", listen)) {
    return;
  }
  listen([](uint32_t, uint32_t operation, void* data) {
    record_range(operation, *static_cast<const char**>(data));
    return 0;
  });
}

}  // namespace otel_gpu::sources::hip
