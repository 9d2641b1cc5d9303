// NCCL takes one profiler plug-in, and the user's comes before ours.
#pragma once

namespace otel_gpu::sources::nccl {

constexpr char kPluginVariable[] = "NCCL_PROFILER_PLUGIN";

// Whether NCCL would find one in a way that the variable, once we set it, would override.
bool user_has_plugin();

}  // namespace otel_gpu::sources::nccl
