// Writes CUPTI's records for what the machine does, as far as the client has enabled them.
#pragma once

#include <array>
#include <atomic>

#include "cupti/buffers.h"

namespace standin {

class Recorder final : public Tool {
 public:
  static constexpr size_t kMostIds = 4096;

  void on_call(const ApiCall&) override;
  void on_work(const standin_work&, uint32_t thread, uint32_t correlation) override;

  // Enabling a kind of call forgets which of them were muted.
  void enable(CUpti_ActivityKind, bool on);
  void mute(Api api, bool muted) {
    muted_[api.domain == CUPTI_CB_DOMAIN_DRIVER_API][api.id] = muted;
  }
  bool enabled(uint32_t kind) const { return kinds_.load(std::memory_order_relaxed) >> kind & 1; }
  uint64_t kinds() const { return kinds_; }

  Buffers buffers;
  std::atomic<CUpti_ActivityThreadIdType> thread_id_type{CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT};
  std::atomic<uint64_t> calls_recorded{0};

 private:
  template <typename Record, typename Fill>
  void add_work(const standin_work&, uint32_t thread, uint32_t correlation, Fill);

  std::atomic<uint64_t> kinds_{0};
  std::array<std::atomic<bool>, kMostIds> muted_[2] = {};
  const uint32_t process_ = getpid();
};

Recorder& recorder();

// As cuptiActivityRegisterTimestampCallback with a counter of the CPU's ticks would.
void use_tick_counter();

}  // namespace standin
