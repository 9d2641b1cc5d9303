// Switches PTI's views on and off, and moves their records to the host.
#pragma once

#include <atomic>

#include "sources/xpu/buffers.h"
#include "sources/xpu/translator.h"

namespace otel_gpu::sources::xpu {

// PTI's callbacks take no argument, so a process has one of these, for good.
class Collector {
 public:
  // Starts Level Zero. Throws an Obstacle.
  Collector(const otel_gpu_host* host, const Pti& pti);

  // Takes PTI over from whoever had it. Throws an Obstacle.
  void switch_on(const otel_gpu_host* host);
  // Leaves PTI with no view on and none of our buffers, as torch.profiler needs it.
  void switch_off();
  // Throws an Obstacle.
  void poll();

  const std::vector<Device>& devices() const { return translator_.devices(); }

 private:
  void choose_calls();
  void require(uint32_t result, const char* call);
  void warn_if_kernels_are_missing();
  void limit_what_pti_keeps() const;

  const Pti& pti_;
  std::atomic<const otel_gpu_host*> host_;
  Translator translator_;
  Buffers buffers_;
  bool on_ = false;
  uint64_t awaited_at_last_poll_ = 0;
};

}  // namespace otel_gpu::sources::xpu
