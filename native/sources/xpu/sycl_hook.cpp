#include "sources/xpu/sycl_hook.h"

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <string>

#include "sources/common/guarded.h"
#include "sources/common/library.h"

namespace otel_gpu::sources::xpu {
namespace {

// Null in an untraced child that inherited the subscription.
std::atomic<void (*)()> listener{nullptr};

void queue_created(uint16_t, void*, void*, uint64_t, const void*) { listener.load()(); }

void subscribe(const char* stream) {
  const auto xpti = Library::already_loaded("libxptifw.so");
  uint8_t (*stream_id)(const char*);
  int32_t (*add_callback)(uint8_t, uint16_t, decltype(&queue_created));
  void (*switch_tracing)(bool);
  if (!xpti.resolve("xptiRegisterStream", stream_id) ||
      !xpti.resolve("xptiRegisterCallback", add_callback) ||
      !xpti.resolve("xptiForceSetTraceEnabled", switch_tracing)) {
    return;
  }
  if (std::strcmp(stream, "sycl") == 0) {
    add_callback(stream_id(stream), kXptiQueueCreated, queue_created);
  }
  // An idle PTI switches all of XPTI off once it has seen its streams. A later stream undoes that.
  switch_tracing(true);
}

}  // namespace

void on_sycl_queue(void (*callback)()) {
  listener = callback;
  Dl_info self;
  const char* value = std::getenv("XPTI_SUBSCRIBERS");
  // Without PTI in the list, another tool such as unitrace has SYCL to itself.
  if (!value || !std::strstr(value, "libpti_view")) return;
  if (!dladdr(&listener, &self) || std::strstr(value, self.dli_fname)) return;
  setenv("XPTI_SUBSCRIBERS", (std::string(value) + ',' + self.dli_fname).c_str(), 1);
}

}  // namespace otel_gpu::sources::xpu

extern "C" {

void xptiTraceInit(unsigned, unsigned, const char*, const char* stream) {
  if (!otel_gpu::sources::xpu::listener || !stream) return;
  otel_gpu::sources::guarded(nullptr, [&] { otel_gpu::sources::xpu::subscribe(stream); });
}

void xptiTraceFinish(const char*) {}

// Without this, SYCL would gather more for each launch than PTI asks for.
bool xptiQuerySubscriberStreamDetailLevel(const char*, uint8_t* level) {
  if (level) *level = otel_gpu::sources::xpu::kXptiNoDetail;
  return level != nullptr;
}
}
