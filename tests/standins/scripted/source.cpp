// A source with no vendor behind it: it hands its host to the test, which plays the vendor's part.

#include "otel_gpu_source.h"

extern "C" {

const otel_gpu_host* scripted_host;

const otel_gpu_source* otel_gpu_source_scripted() {
  static const otel_gpu_source source = [] {
    otel_gpu_source made{};
    made.version = OTEL_GPU_SOURCE_VERSION;
    made.start = [](const otel_gpu_host* host) -> uint32_t {
      scripted_host = host;
      return OTEL_GPU_SOURCE_READY;
    };
    made.poll = [] {};
    return made;
  }();
  return &source;
}
}
