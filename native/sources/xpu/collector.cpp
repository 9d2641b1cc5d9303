#include "sources/xpu/collector.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "sources/common/guarded.h"
#include "sources/xpu/obstacle.h"

namespace otel_gpu::sources::xpu {
namespace {

// Without driver calls, PTI gives one id to all the kernels that do not come through SYCL.
constexpr View kViews[] = {kKernelView,   kCopyView,       kFillView,
                           kPeerCopyView, kDriverCallView, kRuntimeCallView};
constexpr uint32_t kHighestApiId = 511;
constexpr uint64_t kLaunchesThatMustShowKernels = 32;
constexpr uint64_t kSharesThatPtiMayKeep = 100;  // 1000 MiB by default

Collector* instance = nullptr;

// In a forked child, PTI's destructor joins a thread that only the parent has, and aborts. This
// runs just before it, and ends the process as `exit` was about to.
void skip_exit_of_pti_in_child(int status, void* parent) {
  if (getpid() == reinterpret_cast<intptr_t>(parent)) return;
  std::fflush(nullptr);
  _exit(status);
}

bool submits_work(const char* name) {
  for (const char* part : {"AppendLaunch", "AppendMemoryCopy", "AppendMemoryFill",
                           "AppendImageCopy", "CommandLists"}) {
    if (std::strstr(name, part)) return true;
  }
  return false;
}

}  // namespace

Collector::Collector(const otel_gpu_host* host, const Pti& pti)
    : pti_(pti),
      host_(host),
      translator_(pti, list_devices()),
      buffers_(host->memory_share, [this](Buffer& buffer, size_t used, bool finished) {
        translator_.read(host_, buffer, used, finished);
      }) {
  instance = this;
}

void Collector::switch_on(const otel_gpu_host* host) {
  if (on_) return;
  host_ = host;
  const auto lend = [](unsigned char** bytes, size_t* size) {
    guarded(instance->host_, [&] { instance->buffers_.lend(bytes, size); });
  };
  const auto take_back = [](unsigned char* bytes, size_t, size_t used) {
    guarded(instance->host_, [&] { instance->buffers_.take_back(bytes, used); });
  };
  require(buffers_.agree_on_smallest([&] { return pti_.set_callbacks(lend, take_back); }),
          "ptiViewSetCallbacks");
  [[maybe_unused]] static const int registered =
      on_exit(skip_exit_of_pti_in_child, reinterpret_cast<void*>(intptr_t{getpid()}));
  on_ = true;
  for (View view : kViews) require(pti_.enable(view), "ptiViewEnable");
  if (pti_.version.at_least(0, 17)) pti_.enable(kCollectiveView);
  choose_calls();
  for (uint32_t index = 0; index < devices().size(); ++index) {
    const Device& device = devices()[index];
    host->add_device(host, index, uuid_text(device.uuid).c_str(), device.name.c_str());
  }
}

// Enabling a view of calls selects all of them, so this comes after.
void Collector::choose_calls() {
  pti_.enable_runtime_class(1, kSubmittingClass, kSyclGroup);
  pti_.enable_driver_class(1, kWaitingClass, kLevelZeroGroup);
  if (pti_.enable_driver_class(1, kSubmittingClass, kLevelZeroGroup) == kPtiSuccess) return;
  // Early versions have no such class.
  for (uint32_t api = 0; api <= kHighestApiId; ++api) {
    const char* name = nullptr;
    if (pti_.api_name(kLevelZeroGroup, api, &name) == kPtiSuccess && name && submits_work(name)) {
      pti_.enable_driver_api(1, kLevelZeroGroup, api);
    }
  }
}

void Collector::require(uint32_t result, const char* call) {
  if (result == kPtiSuccess) return;
  switch_off();
  const std::string problem =
      pti_.version.text() + " refuses to trace: " + call + " gave code " + std::to_string(result);
  if (result == kPtiNotImplemented) {
    throw Obstacle(problem + ", which means that libpti.so did not load or the driver is too old",
                   "Update the GPU driver; PTILOG_LEVEL=debug shows what failed to load.");
  }
  throw Obstacle(problem,
                 "Update the GPU driver, or start the program with ZE_ENABLE_TRACING_LAYER=1.");
}

void Collector::switch_off() {
  if (!on_) return;
  on_ = false;
  for (View view : kViews) pti_.disable(view);
  if (pti_.version.at_least(0, 17)) pti_.disable(kCollectiveView);
  pti_.flush();
  awaited_at_last_poll_ = translator_.counts.awaited_kernel_launches;
  warn_if_kernels_are_missing();
}

void Collector::poll() {
  const otel_gpu_host* host = host_;
  const uint64_t began = pti_.now();
  buffers_.read_lent();
  host->set_watermark(host, began);
  warn_if_kernels_are_missing();
  // Judged a poll later, when every other thread's buffer has been read as far.
  awaited_at_last_poll_ = translator_.counts.awaited_kernel_launches;
  if (on_) limit_what_pti_keeps();
}

void Collector::warn_if_kernels_are_missing() {
  if (awaited_at_last_poll_ < kLaunchesThatMustShowKernels || translator_.counts.kernels) return;
  const std::string message = pti_.version.text() + " reports launches but no kernels on " +
                              devices().front().name +
                              ". Upgrade PTI and the GPU driver, or try "
                              "SYCL_UR_USE_LEVEL_ZERO_V2=0.";
  const otel_gpu_host* host = host_;
  host->warn(host, message.c_str());
}

// Left on, PTI would in the end take all of the program's memory.
void Collector::limit_what_pti_keeps() const {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const uint64_t whole_process = uint64_t(usage.ru_maxrss) << 10;
  const uint64_t kept = std::min(translator_.counts.bytes_kept_by_pti.load(), whole_process);
  if (kept < kSharesThatPtiMayKeep * host_.load()->memory_share) return;
  throw Obstacle(pti_.version.text() +
                     " keeps memory for every kernel until the process ends, and now holds about " +
                     std::to_string(kept >> 20) + " MiB",
                 "Trace for a while at a time with OTEL_GPU_CONTROL_FILE, or allow it more by "
                 "raising OTEL_GPU_MEMORY_LIMIT.");
}

}  // namespace otel_gpu::sources::xpu
