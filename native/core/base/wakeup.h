// Wakes one of our threads ahead of its timer.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "core/base/time.h"

namespace otel_gpu {

class Wakeup {
 public:
  void notify() {
    {
      const std::lock_guard lock(mutex_);
      notified_ = true;
    }
    changed_.notify_one();
  }

  void wait(Time at_most) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::nanoseconds(at_most), [&] { return notified_; });
    notified_ = false;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool notified_ = false;
};

}  // namespace otel_gpu
