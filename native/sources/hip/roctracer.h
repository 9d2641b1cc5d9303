// Tracing through roctracer, which must come after HIP and serves one client.
#pragma once

#include <string>

#include "sources/hip/backend.h"

namespace otel_gpu::sources::hip {

// The process's roctracer, or else the one beside its HIP. Null, with the reason, if none works.
// Succeeds at most once in a process.
Backend* open_roctracer(const otel_gpu_host* host, std::string& problem);

}  // namespace otel_gpu::sources::hip
