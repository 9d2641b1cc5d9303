#include "sources/hip/recorder.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "sources/common/library.h"
#include "sources/hip/ranges.h"

namespace otel_gpu::sources::hip {
namespace {

constexpr size_t kMaxStreams = 16384;

bool starts_with(const char* text, std::string_view prefix) {
  return text && std::strncmp(text, prefix.data(), prefix.size()) == 0;
}

void take_blit_for_transfer(otel_gpu_activity& work) {
  if (work.kind != OTEL_GPU_KERNEL || !starts_with(work.name, "__amd_rocclr_")) return;
  const bool copy = starts_with(work.name, "__amd_rocclr_copy");
  if (!copy && !starts_with(work.name, "__amd_rocclr_fill")) return;
  work.kind = copy ? OTEL_GPU_MEMCPY : OTEL_GPU_MEMSET;
  work.name = nullptr;
}

}  // namespace

struct Recorder::Thread {
  const Recorder* owner;
  uint32_t id;
  uint64_t stream_id;  // of its per-thread stream
  // The latest calls entered. Not a stack, since a pause can leave a call without its exit.
  struct {
    uint64_t correlation, start_ns;
  } entered[4];
  size_t entries;
  Request configured;
};

Recorder::Recorder(const otel_gpu_host* host, bool runtime_started)
    : host_(host),
      devices_(host),
      next_flags_(runtime_started ? OTEL_GPU_CALL_AFTER_GAP : OTEL_GPU_CALL_FIRST) {
  devices_.read_visibility();
}

void Recorder::note_gap() { next_flags_ = OTEL_GPU_CALL_AFTER_GAP; }

Recorder::Thread& Recorder::this_thread() {
  static thread_local Thread thread{};
  if (thread.owner != this) {
    thread = {};
    thread.owner = this;
    thread.id = syscall(SYS_gettid);
  }
  return thread;
}

uint64_t Recorder::now() const {
  const Clock clock = clock_.load(std::memory_order_relaxed);
  if (const uint64_t time = clock ? clock() : 0) return time;
  timespec time;
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec * 1'000'000'000ULL + time.tv_nsec;
}

// By its first call the program has loaded its libraries and chosen its devices.
void Recorder::meet_runtime() {
  called_ = true;
  devices_.read_visibility();
  listen_to_old_roctx();
  const Library library = Library::already_loaded("libamdhip64.so");
  library.resolve("hipGetStreamDeviceId", hip_.device_of_stream);
  library.resolve("hipKernelNameRefByPtr", hip_.name_of_host_function);
  library.resolve("hipKernelNameRef", hip_.name_of_module_function);
  library.resolve("hipGetErrorName", hip_.name_of_error);
  library.resolve("hipPeekAtLastError", hip_.peek_at_last_error);
}

void Recorder::enter(uint64_t correlation) {
  std::call_once(met_, &Recorder::meet_runtime, this);
  Thread& thread = this_thread();
  thread.entered[thread.entries++ % std::size(thread.entered)] = {correlation, now()};
}

void Recorder::leave(const Callback& callback) {
  Thread& thread = this_thread();
  uint64_t start_ns = 0;
  for (auto& entered : thread.entered) {
    if (entered.correlation == callback.correlation && entered.start_ns) {
      start_ns = std::exchange(entered.start_ns, 0);
    }
  }
  if (!start_ns) return note_gap();

  Request request = callback.operation.request(callback.arguments);
  switch (callback.operation.role()) {
    case Role::kUntraced:
      return;
    case Role::kConfigure:
      thread.configured = request;
      return;
    case Role::kConfiguredKernel:
      request = std::exchange(thread.configured, {});
      return record(callback, request, thread, start_ns);
    case Role::kCreateStream:
    case Role::kDestroyStream:
    case Role::kBeginCapture:
    case Role::kEndCapture:
      return track_streams(callback, request);
    default:
      return record(callback, request, thread, start_ns);
  }
}

void Recorder::track_streams(const Callback& callback, const Request& request) {
  const Role role = callback.operation.role();
  const bool failed = callback.result.value_or(0) != 0;
  const std::lock_guard lock(mutex_);
  if (role == Role::kCreateStream) {
    const auto* made = *callback.operation.read<uintptr_t*>(callback.arguments, kStreamResult);
    if (failed || !made || *made <= kPerThreadStream) return;
    streams_.erase(*made);
    identify(*made, this_thread());
  } else if (role == Role::kBeginCapture) {
    if (!failed) capturing_.insert(*request.stream);
  } else {
    capturing_.erase(*request.stream);
    if (role == Role::kDestroyStream) streams_.erase(*request.stream);
  }
}

int Recorder::device_of(uintptr_t stream) const {
  return hip_.device_of_stream ? hip_.device_of_stream(stream) : -1;
}

// The default stream is 0, and the others count from 1 in order of their creation or first use.
Recorder::Stream Recorder::identify(uintptr_t handle, Thread& thread) {
  if (handle <= kLegacyStream) return {0, device_of(0)};
  if (handle == kPerThreadStream) {
    if (!thread.stream_id) thread.stream_id = ++last_stream_id_;
    return {thread.stream_id, device_of(0)};
  }
  if (const auto known = streams_.find(handle); known != streams_.end()) return known->second;
  if (streams_.size() >= kMaxStreams) streams_.clear();
  return streams_[handle] = {++last_stream_id_, device_of(handle)};
}

// For kernels that come with correlation id 0, as those of launches with an event do before ROCm
// 6.2. The launch has succeeded, so its function is valid, and loaded on its stream's device.
const char* Recorder::name_of_kernel(const Callback& callback, uintptr_t stream) const {
  const auto pointer = [&](Argument argument) {
    return callback.operation.read<void*>(callback.arguments, argument).value_or(nullptr);
  };
  if (void* function = pointer(kHostFunction); function && hip_.name_of_host_function) {
    return hip_.name_of_host_function(function, stream > kPerThreadStream ? stream : 0);
  }
  void* function = pointer(kModuleFunction);
  return function && hip_.name_of_module_function ? hip_.name_of_module_function(function)
                                                  : nullptr;
}

void Recorder::record(const Callback& callback, Request& request, Thread& thread,
                      uint64_t start_ns) {
  const Role role = callback.operation.role();
  const bool sync =
      role == Role::kSyncStream || role == Role::kSyncDevice || role == Role::kSyncEvent;
  otel_gpu_activity& work = request.work;
  otel_gpu_call call{};
  call.start_ns = start_ns;
  call.correlation = callback.correlation;
  call.name = callback.operation.name();
  call.api = "hip";
  call.expects = &work;
  call.thread = thread.id;
  call.kind = sync ? OTEL_GPU_SYNC : OTEL_GPU_LAUNCH;
  if (role == Role::kMayLaunch) {
    call.kind = OTEL_GPU_MAY_LAUNCH;
    work.kind = OTEL_GPU_MEMSET;  // at most: never one of the program's kernels
  }
  if (role == Role::kGraph || role == Role::kKernelPerDevice) call.flags |= OTEL_GPU_CALL_GRAPH;
  if (role == Role::kSyncDevice) call.flags |= OTEL_GPU_CALL_WHOLE_DEVICE;
  if (callback.operation.blocks()) call.flags |= OTEL_GPU_CALL_BLOCKS;
  if (const int error = callback.result.value_or(0)) {
    call.error = hip_.name_of_error ? hip_.name_of_error(error) : "hipErrorUnknown";
  }
  // roctracer gives no result, and HIP's last error may be left from an earlier call.
  if (!sync && !callback.result && hip_.peek_at_last_error && hip_.peek_at_last_error()) {
    call.kind = OTEL_GPU_MAY_LAUNCH;
  }
  if (call.kind == OTEL_GPU_LAUNCH && !call.error) {
    work.name = name_of_kernel(callback, request.stream.value_or(0));
  }
  int device = role == Role::kSyncDevice ? device_of(0) : -1;

  const std::lock_guard lock(mutex_);
  if (request.stream) {
    const Stream stream = identify(*request.stream, thread);
    work.stream = stream.id;
    work.has |= OTEL_GPU_HAS_STREAM;
    device = stream.device;
  }
  if (device >= 0) {
    work.device = device;
    work.has |= OTEL_GPU_HAS_DEVICE;
  }
  // A captured launch runs nothing, and any stream may have joined a capture through an event.
  if (!sync && !capturing_.empty()) call.kind = OTEL_GPU_MAY_LAUNCH;
  if (sync || callback.operation.blocks()) waited_ = true;
  if (role == Role::kSyncDevice) {
    finished_ = launched_.load();
  } else if (call.kind == OTEL_GPU_LAUNCH && !call.error) {
    launched_.store(call.correlation, std::memory_order_relaxed);
  }
  if (next_flags_.load(std::memory_order_relaxed)) call.flags |= next_flags_.exchange(0);
  call.end_ns = now();
  host_->add_calls(host_, &call, 1);
}

void Recorder::add(otel_gpu_activity* work, size_t count) {
  uint64_t reported = reported_;
  for (size_t index = 0; index < count; ++index) {
    take_blit_for_transfer(work[index]);
    reported = std::max(reported, work[index].correlation);
  }
  host_->add_activities(host_, work, count);
  reported_ = reported;
}

uint64_t Recorder::watermark() {
  // No lock before the first call: a child forked until then may go on to use HIP.
  if (const uint64_t time = now(); !called_) return time;
  const std::lock_guard lock(mutex_);
  return now();
}

}  // namespace otel_gpu::sources::hip
