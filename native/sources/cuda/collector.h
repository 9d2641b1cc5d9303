// Our use of CUPTI: claiming it, collecting from it, and leaving it to others.
#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <optional>

#include "sources/cuda/buffer_pool.h"
#include "sources/cuda/records.h"

namespace otel_gpu::sources::cuda {

// One to a process, and never destroyed: CUPTI keeps its callbacks. One thread at a time may use
// it. The callbacks take no lock that is held across a call to CUPTI.
class Collector {
 public:
  struct Settings {
    const otel_gpu_host* host = nullptr;
    bool whole_graphs = false;
    // torch.profiler never unsubscribes, so taking CUPTI back from it means doing without.
    bool needs_subscription = true;
  };

  explicit Collector(const Cupti&);

  std::optional<Problem> claim(const Settings&);
  bool claimed() const { return claimed_ && !cupti_failed_; }
  // Hands the host what is finished, then sets the watermark.
  void collect();
  // Gives queued work a moment to finish, hands over all that is left, and lets go. CUPTI stays
  // attached: cuptiFinalize races with the program's threads.
  void release();

 private:
  static void CUPTIAPI on_request(uint8_t** buffer, size_t* size, size_t* max_records);
  static void CUPTIAPI on_complete(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t used);
  static void CUPTIAPI on_state(void*, CUpti_CallbackDomain, CUpti_CallbackId, const void* data);

  std::optional<Problem> enable();
  void disable();
  void let_go();
  void wait_for_queued_work(std::chrono::steady_clock::time_point deadline);
  void count_dropped();
  void keep_within_limit();

  const Cupti cupti_;
  const Translator translator_;
  const pid_t process_ = getpid();
  Timeline timeline_;
  BufferPool pool_;
  std::atomic<const otel_gpu_host*> host_{nullptr};
  std::atomic<bool> forcing_{false};
  std::atomic<bool> cupti_failed_{false};
  std::vector<CUpti_ActivityKind> enabled_;
  CUpti_SubscriberHandle subscriber_ = nullptr;
  CUpti_ActivityThreadIdType found_thread_id_type_ = CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT;
  bool whole_graphs_ = false;
  bool claimed_ = false;
};

}  // namespace otel_gpu::sources::cuda
