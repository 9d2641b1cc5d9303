// Tells us when the program makes a SYCL queue. By then it has started Level Zero itself, and it
// cannot have launched anything yet.
#pragma once

#include <cstdint>

namespace otel_gpu::sources::xpu {

inline constexpr uint16_t kXptiQueueCreated = 42;
inline constexpr uint8_t kXptiNoDetail = 0;

// Subscribes to SYCL's tracing framework, XPTI, next to PTI, which must be loaded already. It goes
// through the environment, so it has no effect once SYCL has started.
void on_sycl_queue(void (*callback)());

}  // namespace otel_gpu::sources::xpu
