// The buffers lent to CUPTI: how much memory they take, and how old their records may be.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <unordered_map>

namespace otel_gpu::sources::cuda {

// For any thread. It never calls CUPTI, which holds its own lock when it asks for a buffer.
class BufferPool {
 public:
  struct Buffer {
    uint8_t* data = nullptr;
    size_t size = 0;
  };

  void set_limit(size_t bytes, bool may_decline);

  // Empty if that would pass the limit and declining is allowed.
  Buffer lend();
  bool is_lent(uint8_t* data) const;
  // Only once its records are with the host, or the watermark could pass them.
  void take_back(uint8_t* data, size_t bytes_used);

  // Before each flush: records in buffers lent from here on will not end before `now`.
  void mark(uint64_t now);
  // After it: the time before which no buffer still lent can hold a finished call.
  uint64_t delivered_until() const;

  double share_in_use() const;
  // Whether a request was declined since the last time this was asked.
  bool take_declined();

 private:
  struct Loan {
    size_t size;
    uint64_t since;
  };

  size_t next_size() const;

  mutable std::mutex lock_;
  std::unordered_map<uint8_t*, Loan> loans_;
  size_t limit_ = 0;
  size_t lent_bytes_ = 0;
  size_t filled_bytes_ = 0;  // since the mark
  size_t filled_before_ = 0;
  uint64_t mark_ = 0;
  bool may_decline_ = false;
  bool declined_ = false;
};

}  // namespace otel_gpu::sources::cuda
