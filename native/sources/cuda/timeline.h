// Puts CUPTI's timestamps on the system clock that the source has named to the host.
//
// Usually they are on it already. But torch.profiler leaves CUPTI counting CPU ticks for good, and
// registering a clock of our own would spoil its later sessions. So such a clock is measured.
#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>

#include "sources/cuda/cupti_library.h"

namespace otel_gpu::sources::cuda {

// The clock that CUPTI uses on this system unless told otherwise.
otel_gpu_clock system_clock();
uint64_t system_now();

class Timeline {
 public:
  struct Mapping {
    uint64_t operator()(uint64_t stamp) const {
      if (scale == 0) return stamp;
      // Some releases keep a device's records on Unix time after the clock for calls has changed.
      constexpr uint64_t kYear2001 = 1'000'000'000'000'000'000;
      if (stamp > kYear2001 && time > kYear2001 && anchor < kYear2001) return stamp;
      const double elapsed = scale * static_cast<int64_t>(stamp - anchor);
      return time + static_cast<int64_t>(std::clamp(elapsed, -1e18, 1e18));
    }

    uint64_t anchor = 0;  // a timestamp, and the time at which it was taken
    uint64_t time = 0;
    double scale = 0;  // nanoseconds per tick; 0 if timestamps need no mapping
  };

  explicit Timeline(const Cupti& cupti) : cupti_(cupti) {}

  // One thread at a time. `identify` takes 10 ms if the clock is not the system's.
  void identify();
  // Follows drift. False if someone has changed CUPTI's clock since `identify`.
  bool update();

  // From any thread.
  Mapping mapping() const;
  uint64_t now() const;

 private:
  struct Sample {
    uint64_t stamp, time, steady;
  };

  uint64_t stamp() const;
  Sample sample() const;
  void measure();

  const Cupti& cupti_;
  Sample older_{}, newer_{};
  mutable std::mutex lock_;
  Mapping mapping_;
};

}  // namespace otel_gpu::sources::cuda
