#include "sources/hip/operation.h"

#include <algorithm>

namespace otel_gpu::sources::hip {
namespace {

using Triple = std::array<uint32_t, 3>;

void set_shape(otel_gpu_activity& work, const uint32_t* grid, const uint32_t* block) {
  std::copy_n(grid, 3, work.grid);
  std::copy_n(block, 3, work.block);
}

uint8_t direction_of(int32_t copy) {
  constexpr uint8_t kDirections[] = {OTEL_GPU_H2H, OTEL_GPU_H2D, OTEL_GPU_D2H, OTEL_GPU_D2D};
  return copy >= 0 && copy < kAnyCopy ? kDirections[copy] : uint8_t{OTEL_GPU_DIRECTION_UNKNOWN};
}

}  // namespace

void set_shape_from_work_items(otel_gpu_activity& work, const uint32_t* work_items,
                               const uint32_t* block) {
  for (int axis = 0; axis < 3; ++axis) {
    const uint64_t size = work.block[axis] = block[axis];
    work.grid[axis] = size ? (work_items[axis] + size - 1) / size : 0;
  }
}

Operation::Operation(const char* name, Tracer tracer) : name_(name) {
  constexpr std::string_view kPerThread = "_spt";
  std::string_view plain = name ? name : "";
  if (plain.size() > kPerThread.size() &&
      plain.substr(plain.size() - kPerThread.size()) == kPerThread) {
    plain.remove_suffix(kPerThread.size());
    default_is_per_thread_ = true;
  }
  const Signature signature = signature_of(plain);
  role_ = signature.role;
  copy_ = signature.copy;
  for (int argument = 0; argument < kArgumentKinds; ++argument) {
    offsets_[argument] = offset_of(signature, static_cast<Argument>(argument), tracer);
  }
  const bool asynchronous = plain.find("Async") != plain.npos;
  blocks_ = role_ == Role::kCopy && !asynchronous;
  on_default_stream_ = (role_ == Role::kCopy || role_ == Role::kFill) && !asynchronous;
}

Request Operation::request(const char* arguments) const {
  Request request;
  request.stream = read<uintptr_t>(arguments, kStream);
  if (!request.stream && on_default_stream_) request.stream = 0;
  if (role_ == Role::kCopy || role_ == Role::kFill) {
    read_transfer(arguments, request.work);
  } else {
    read_shape(arguments, request);
  }
  if (request.stream == uintptr_t{0} && default_is_per_thread_) request.stream = kPerThreadStream;
  return request;
}

void Operation::read_shape(const char* arguments, Request& request) const {
  otel_gpu_activity& work = request.work;
  auto shared_memory = read<uint32_t>(arguments, kSharedUnsigned);
  if (const auto size = read<size_t>(arguments, kSharedSize)) shared_memory = *size;

  if (const auto block = read<Triple>(arguments, kBlock)) {
    if (const auto grid = read<Triple>(arguments, kBlocks)) {
      set_shape(work, grid->data(), block->data());
    } else if (const auto work_items = read<Triple>(arguments, kWorkItems)) {
      set_shape_from_work_items(work, work_items->data(), block->data());
    }
  } else if (const auto* config = read<LaunchConfig*>(arguments, kConfig).value_or(nullptr)) {
    set_shape(work, config->grid, config->block);
    shared_memory = config->shared_memory;
    request.stream = reinterpret_cast<uintptr_t>(config->stream);
  } else if (const auto* first = read<LaunchParams*>(arguments, kParamsList).value_or(nullptr)) {
    set_shape(work, first->grid, first->block);  // HIP wants one shape for all the devices
  }
  if (shared_memory) {
    work.shared_memory = *shared_memory;
    work.has |= OTEL_GPU_HAS_SHARED_MEMORY;
  }
}

void Operation::read_transfer(const char* arguments, otel_gpu_activity& work) const {
  work.kind = role_ == Role::kCopy ? OTEL_GPU_MEMCPY : OTEL_GPU_MEMSET;
  work.direction = direction_of(read<int32_t>(arguments, kCopyKind).value_or(copy_));
  for (const auto& [argument, unit] : {std::pair{kBytes, 1}, {kCount16, 2}, {kCount32, 4}}) {
    if (const auto count = read<size_t>(arguments, argument)) {
      work.bytes = *count * unit;
      work.has |= OTEL_GPU_HAS_BYTES;
    }
  }
}

}  // namespace otel_gpu::sources::hip
