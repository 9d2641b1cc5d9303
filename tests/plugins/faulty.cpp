// Plug-ins with one fault each.
#include <stdexcept>

#include "otel_gpu_source.h"

namespace {

uint32_t ready(const otel_gpu_host*) { return OTEL_GPU_SOURCE_READY; }
uint32_t must_not_run(const otel_gpu_host*) { __builtin_trap(); }
uint32_t throws(const otel_gpu_host*) { throw std::runtime_error("the firmware said no"); }
void throws_later() { throw std::runtime_error("the device fell off the bus"); }

template <uint32_t kState>
uint32_t explains(const otel_gpu_host* host) {
  host->describe(host, "problem", "the accelerator is asleep");
  host->describe(host, "advice", "Wake it.");
  return kState;
}

}  // namespace

#define SOURCE(name, version, start, poll)                                              \
  extern "C" const otel_gpu_source* otel_gpu_source_##name() {                          \
    static const otel_gpu_source source{version, start, start, poll, nullptr, nullptr}; \
    return &source;                                                                     \
  }

SOURCE(newer, OTEL_GPU_SOURCE_VERSION + 1, must_not_run, nullptr)
SOURCE(unversioned, 0, must_not_run, nullptr)
SOURCE(startless, OTEL_GPU_SOURCE_VERSION, nullptr, nullptr)
SOURCE(failing, OTEL_GPU_SOURCE_VERSION, explains<OTEL_GPU_SOURCE_FAILED>, nullptr)
SOURCE(absent, OTEL_GPU_SOURCE_VERSION, explains<OTEL_GPU_SOURCE_ABSENT>, nullptr)
SOURCE(throwing, OTEL_GPU_SOURCE_VERSION, throws, nullptr)
SOURCE(throwing_later, OTEL_GPU_SOURCE_VERSION, ready, throws_later)

extern "C" const otel_gpu_source* otel_gpu_source_null() { return nullptr; }
