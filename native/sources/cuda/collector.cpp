#include "sources/cuda/collector.h"

#include <thread>

#include "sources/common/guarded.h"

namespace otel_gpu::sources::cuda {
namespace {

using namespace std::chrono_literals;

// The plain KERNEL kind would make kernels run one at a time.
constexpr CUpti_ActivityKind kKinds[] = {CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_ACTIVITY_KIND_DRIVER,
                                         CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET,
                                         CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL};

// Synchronising instead could hang for ever, and would break a graph capture on another thread.
constexpr auto kWaitForQueuedWork = 1s;

std::atomic<Collector*> only_collector{nullptr};

// Enabling only the calls we want would do less, but stops working once the kind has been disabled.
void mute_ignored(const CallTable& calls, decltype(Cupti::enable_runtime_call) enable_call) {
  for (uint32_t id = 1; enable_call && id < calls.size(); ++id) {
    if (calls[id].ignored) enable_call(id, 0);
  }
}

}  // namespace

Collector::Collector(const Cupti& cupti) : cupti_(cupti), translator_(cupti_), timeline_(cupti_) {
  only_collector = this;
}

std::optional<Problem> Collector::claim(const Settings& settings) {
  if (cupti_failed_) return std::nullopt;  // told already, and starting it again can crash
  host_ = settings.host;
  whole_graphs_ = settings.whole_graphs;
  const CUptiResult subscribed = cupti_.subscribe(&subscriber_, on_state, nullptr);
  if (subscribed == CUPTI_SUCCESS) {
    if (cupti_.reports_its_state()) cupti_.enable_domain(1, subscriber_, CUPTI_CB_DOMAIN_STATE);
  } else {
    subscriber_ = nullptr;
    const bool taken = subscribed == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    if (!taken || settings.needs_subscription) return cupti_.refusal("start", subscribed);
  }
  // Our records must not go into a buffer that the last client left behind.
  if (!settings.needs_subscription) cupti_.flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);

  timeline_.identify();
  pool_.set_limit(settings.host->memory_share / 8 * 7, cupti_.accepts_no_buffer());
  pool_.before_flush(timeline_.now());
  pool_.after_flush();
  cupti_.get_thread_id_type(&found_thread_id_type_);
  CUptiResult result = cupti_.set_thread_id_type(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
  if (result == CUPTI_SUCCESS) result = cupti_.register_callbacks(on_request, on_complete);
  const std::optional<Problem> problem = result ? cupti_.refusal("start", result) : enable();
  if (problem) let_go();
  claimed_ = !problem;
  return problem;
}

std::optional<Problem> Collector::enable() {
  const auto try_kind = [&](CUpti_ActivityKind kind) {
    const CUptiResult result = cupti_.enable(kind);
    if (result == CUPTI_SUCCESS) enabled_.push_back(kind);
    return result;
  };
  for (const CUpti_ActivityKind kind : kKinds) {
    if (const CUptiResult result = try_kind(kind)) {
      disable();
      return cupti_.refusal("record", result);
    }
  }
  mute_ignored(translator_.runtime_calls(), cupti_.enable_runtime_call);
  mute_ignored(translator_.driver_calls(), cupti_.enable_driver_call);
  try_kind(CUPTI_ACTIVITY_KIND_MEMCPY2);  // copies between peers, where there are any
  if (whole_graphs_ && try_kind(CUPTI_ACTIVITY_KIND_GRAPH_TRACE) != CUPTI_SUCCESS) {
    const otel_gpu_host* host = host_;
    host->warn(host, "CUPTI cannot record whole graphs here, so their nodes are recorded instead.");
  }
  return std::nullopt;
}

// Work goes off before calls, so that none is recorded without its call.
void Collector::disable() {
  for (; !enabled_.empty(); enabled_.pop_back()) cupti_.disable(enabled_.back());
}

void Collector::let_go() {
  cupti_.set_thread_id_type(found_thread_id_type_);
  if (subscriber_) cupti_.unsubscribe(subscriber_);
  subscriber_ = nullptr;
}

void Collector::collect() {
  const otel_gpu_host* host = host_;
  if (!timeline_.update()) {
    host->warn(host,
               "Another profiler has taken over CUPTI, so CUDA work may be missing from here on. "
               "Call otel_gpu.pause() before that profiler starts and otel_gpu.resume() after it.");
  }
  pool_.before_flush(timeline_.now());
  // Not forced: that would hand over running kernels without their times, never to be seen again.
  cupti_.flush(0);
  count_dropped();
  host->set_watermark(host, pool_.after_flush());
  keep_within_limit();
}

void Collector::release() {
  // NVIDIA does not promise times for work that is unfinished when its kind goes off. So the first
  // wait is for what is queued, and the second for what other threads queued during the first.
  const auto deadline = std::chrono::steady_clock::now() + kWaitForQueuedWork;
  wait_for_queued_work(deadline);
  disable();
  wait_for_queued_work(deadline);
  forcing_ = true;
  cupti_.flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  forcing_ = false;
  count_dropped();
  let_go();
  claimed_ = false;
  const otel_gpu_host* host = host_;
  host->set_watermark(host, timeline_.now());
}

void Collector::wait_for_queued_work(std::chrono::steady_clock::time_point deadline) {
  timeline_.update();
  const uint64_t now = timeline_.now();
  pool_.before_flush(now);
  while (cupti_.flush(0) == CUPTI_SUCCESS && pool_.after_flush() < now &&
         std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(2ms);
  }
}

void Collector::count_dropped() {
  size_t dropped = 0;
  cupti_.dropped_records(nullptr, 0, &dropped);
  if (dropped == 0) return;
  const otel_gpu_host* host = host_;
  const bool ours = pool_.take_declined();
  host->count_lost(host, ours ? OTEL_GPU_LOST_NO_BUFFER : OTEL_GPU_LOST_BY_VENDOR, dropped);
}

// Where a request cannot be declined, the only way to bound memory is to stop recording.
void Collector::keep_within_limit() {
  if (cupti_.accepts_no_buffer()) return;
  const otel_gpu_host* host = host_;
  const double in_use = pool_.share_in_use();
  if (in_use > 0.75 && !enabled_.empty()) {
    disable();
    host->warn(host,
               "CUPTI's buffers are full of unfinished work, so some CUDA work goes unrecorded and "
               "uncounted. Raise OTEL_GPU_MEMORY_LIMIT.");
  } else if (in_use < 0.5 && enabled_.empty()) {
    if (const std::optional<Problem> problem = enable()) problem->warn(host);
  }
}

// On the program's threads, during a launch.
void Collector::on_request(uint8_t** buffer, size_t* size, size_t* max_records) {
  Collector& self = *only_collector;
  BufferPool::Buffer lent;
  const otel_gpu_host* host = self.host_;
  if (self.process_ == getpid()) guarded(host, [&] { lent = self.pool_.lend(); });
  if (lent.running_low) host->poll_soon(host);
  *buffer = lent.data;
  *size = lent.size;
  *max_records = 0;
}

// On CUPTI's thread, or on one that flushes. Kernels' names are only sure to last until it returns.
void Collector::on_complete(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t used) {
  Collector& self = *only_collector;
  if (self.process_ != getpid() || !self.pool_.is_lent(buffer)) return;
  const otel_gpu_host* host = self.host_;
  guarded(host, [&] {
    if (used == 0 || self.translator_.translate(host, self.timeline_, buffer, used)) return;
    if (self.forcing_) return;  // work that was still running
    host->warn(host,
               "CUPTI gave records with missing or impossible times; they are counted as lost. It "
               "does so when it runs out of GPU memory, so leave it some.");
  });
  self.pool_.take_back(buffer, used);
}

void Collector::on_state(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                         const void* data) {
  if (domain != CUPTI_CB_DOMAIN_STATE || id != CUPTI_CBID_STATE_FATAL_ERROR) return;
  Collector& self = *only_collector;
  self.cupti_failed_ = true;
  const char* message = static_cast<const CUpti_StateData*>(data)->notification.message;
  guarded(self.host_, [&] {
    const std::string reason = message ? message : "it gave no reason";
    Problem{"CUPTI has shut itself down (" + reason + ")", "Restart the program to trace again."}
        .warn(self.host_);
  });
}

}  // namespace otel_gpu::sources::cuda
