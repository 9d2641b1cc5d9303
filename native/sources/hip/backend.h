// What the source needs of a tracer once the process has one.
#pragma once

#include "sources/hip/recorder.h"

namespace otel_gpu::sources::hip {

class Backend {
 public:
  // Registers afresh each time that it is switched on.
  virtual void collect(Recorder& recorder, bool on) = 0;
  // Hands over the work that has been reported finished.
  virtual void flush() = 0;
  // Whether another tool has taken the tracer and let go of it since the last asking.
  virtual bool was_cut_off() { return false; }

 protected:
  ~Backend() = default;
};

// Gathers a buffer's records, to be added together. Their names must last as long as this does.
class Batch {
 public:
  explicit Batch(Recorder& recorder) : recorder_(recorder) {}
  ~Batch() { flush(); }

  otel_gpu_activity& next() {
    if (count_ == std::size(work_)) flush();
    return work_[count_++] = {};
  }

 private:
  void flush() {
    if (count_) recorder_.add(work_, count_);
    count_ = 0;
  }

  Recorder& recorder_;
  otel_gpu_activity work_[128];
  size_t count_ = 0;
};

}  // namespace otel_gpu::sources::hip
