// Translates a buffer of CUPTI's records for the host.
//
// Records have only ever grown at their ends, so each is read through its CUDA 12.0 struct, and
// CUPTI does the stepping from one to the next.
#pragma once

#include "sources/cuda/calls.h"
#include "sources/cuda/timeline.h"

namespace otel_gpu::sources::cuda {

class Translator {
 public:
  explicit Translator(const Cupti&);

  // For any thread. False if any record was lost because its times were missing or impossible.
  bool translate(const otel_gpu_host*, const Timeline&, uint8_t* buffer, size_t size) const;

  const CallTable& runtime_calls() const { return runtime_calls_; }
  const CallTable& driver_calls() const { return driver_calls_; }

 private:
  class Batch;

  void add_call(Batch&, const CUpti_ActivityAPI&) const;

  const Cupti& cupti_;
  const CallTable runtime_calls_;
  const CallTable driver_calls_;
};

}  // namespace otel_gpu::sources::cuda
