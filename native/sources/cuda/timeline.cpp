#include "sources/cuda/timeline.h"

#include <time.h>
#include <unistd.h>

#include <chrono>
#include <thread>

namespace otel_gpu::sources::cuda {
namespace {

constexpr uint64_t kSecond = 1'000'000'000;

uint64_t read_clock(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

}  // namespace

otel_gpu_clock system_clock() {
  static const bool under_wsl = access("/dev/dxg", F_OK) == 0;
  return under_wsl ? OTEL_GPU_CLOCK_MONOTONIC_RAW : OTEL_GPU_CLOCK_REALTIME;
}

uint64_t system_now() {
  return read_clock(system_clock() == OTEL_GPU_CLOCK_REALTIME ? CLOCK_REALTIME
                                                              : CLOCK_MONOTONIC_RAW);
}

uint64_t Timeline::stamp() const {
  uint64_t stamp = 0;
  return cupti_.timestamp(&stamp) == CUPTI_SUCCESS ? stamp : system_now();
}

// The quickest of a few readings, since the thread may be interrupted during any one.
Timeline::Sample Timeline::sample() const {
  Sample best{};
  uint64_t least = UINT64_MAX;
  for (int attempt = 0; attempt < 8; ++attempt) {
    const uint64_t before = system_now();
    const uint64_t steady = read_clock(CLOCK_MONOTONIC);
    const uint64_t taken = stamp();
    const uint64_t width = system_now() - before;
    if (width >= least) continue;
    least = width;
    best = {taken, before + width / 2, steady};
  }
  return best;
}

void Timeline::identify() {
  constexpr uint64_t kTolerance = 1'000'000;
  older_ = newer_ = sample();
  if (older_.stamp - older_.time + kTolerance < 2 * kTolerance) {
    const std::lock_guard lock(lock_);
    mapping_ = {};
    return;
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
  measure();
}

bool Timeline::update() {
  if (mapping().scale != 0) {
    measure();
    return true;
  }
  // A count of ticks since boot is decades short of Unix time.
  if (stamp() + 86'400 * kSecond > system_now()) return true;
  identify();
  return false;
}

// The rate is that of the last second or two, by a clock that is never stepped.
void Timeline::measure() {
  const Sample latest = sample();
  if (latest.stamp <= older_.stamp) return;
  const double scale = double(latest.steady - older_.steady) / double(latest.stamp - older_.stamp);
  if (latest.steady - newer_.steady > kSecond) {
    older_ = newer_;
    newer_ = latest;
  }
  const std::lock_guard lock(lock_);
  mapping_ = {latest.stamp, latest.time, scale};
}

Timeline::Mapping Timeline::mapping() const {
  const std::lock_guard lock(lock_);
  return mapping_;
}

uint64_t Timeline::now() const { return mapping().scale == 0 ? stamp() : system_now(); }

}  // namespace otel_gpu::sources::cuda
