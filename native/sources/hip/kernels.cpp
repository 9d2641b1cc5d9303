#include "sources/hip/kernels.h"

namespace otel_gpu::sources::hip {
namespace {

constexpr size_t kMaxKernels = 1 << 18;
constexpr size_t kMaxUnloadedBytes = 1 << 20;
constexpr size_t kEntryBytes = 96;

}  // namespace

void Kernels::load(uint64_t id, const char* name, uint32_t registers) {
  const std::lock_guard lock(mutex_);
  if (name && kernels_.size() < kMaxKernels) kernels_[id] = {name, registers};
}

void Kernels::unload(uint64_t id) {
  const std::lock_guard lock(mutex_);
  const auto kernel = kernels_.find(id);
  if (kernel == kernels_.end()) return;
  const std::string& name = unloaded_.emplace_back(id, kernel->second.name).second;
  kernel->second.name = name.c_str();
  unloaded_bytes_ += name.size() + kEntryBytes;
  while (unloaded_bytes_ > kMaxUnloadedBytes) {
    kernels_.erase(unloaded_.front().first);
    unloaded_bytes_ -= unloaded_.front().second.size() + kEntryBytes;
    unloaded_.pop_front();
  }
}

void Kernels::describe(uint64_t id, otel_gpu_activity& work) const {
  const auto kernel = kernels_.find(id);
  if (kernel == kernels_.end()) return;
  work.name = kernel->second.name;
  work.registers = kernel->second.registers;
}

}  // namespace otel_gpu::sources::hip
