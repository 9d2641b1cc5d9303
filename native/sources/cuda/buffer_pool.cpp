#include "sources/cuda/buffer_pool.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <utility>

namespace otel_gpu::sources::cuda {
namespace {

constexpr size_t kSmallest = 32 << 10;
constexpr size_t kLargest = 512 << 10;

// A kernel that never ends keeps its buffer for ever. Past this, we stop waiting for it.
constexpr uint64_t kPatienceNs = 30'000'000'000;

// A record begins with its kind, which is never 0. CUPTI may be writing it on another thread.
__attribute__((no_sanitize("thread"))) bool is_empty(const uint8_t* data) {
  return __atomic_load_n(reinterpret_cast<const uint32_t*>(data), __ATOMIC_RELAXED) == 0;
}

}  // namespace

void BufferPool::set_limit(size_t bytes, bool may_decline) {
  const std::lock_guard lock(lock_);
  limit_ = std::max(bytes, 4 * kSmallest);
  may_decline_ = may_decline;
}

// CUPTI keeps a buffer while any work in it is unfinished, which on a busy GPU means until it is
// full. So buffers are small unless records come fast, and shrink again as the threads, which from
// CUDA 13 have one each, use up the limit.
size_t BufferPool::next_size() const {
  const size_t room = limit_ - std::min(limit_, lent_bytes_);
  const size_t wanted = std::min(std::max(filled_bytes_, filled_before_) / 4, room / 32);
  size_t size = kSmallest;
  while (size < kLargest && 2 * size <= wanted) size *= 2;
  return size;
}

BufferPool::Buffer BufferPool::lend() {
  const std::lock_guard lock(lock_);
  const size_t size = next_size();
  const bool allowed = lent_bytes_ + size <= limit_ || !may_decline_;
  std::unique_ptr<uint8_t[]> data(allowed ? new (std::nothrow) uint8_t[size] : nullptr);
  if (!data) {
    declined_ = true;
    return {};
  }
  // CUPTI zeroes the rest. Telling it not to would break the next profiler in this process.
  std::memset(data.get(), 0, sizeof(uint32_t));
  loans_[data.get()] = {size, mark_};
  lent_bytes_ += size;
  return {data.release(), size};
}

bool BufferPool::is_lent(uint8_t* data) const {
  const std::lock_guard lock(lock_);
  return loans_.count(data) != 0;
}

void BufferPool::take_back(uint8_t* data, size_t bytes_used) {
  const std::unique_ptr<uint8_t[]> freed_after_unlocking(data);
  const std::lock_guard lock(lock_);
  lent_bytes_ -= loans_[data].size;
  filled_bytes_ += bytes_used;
  loans_.erase(data);
}

void BufferPool::mark(uint64_t now) {
  const std::lock_guard lock(lock_);
  mark_ = now;
  filled_before_ = std::exchange(filled_bytes_, 0);
  for (auto& [data, loan] : loans_) {
    if (is_empty(data)) loan.since = now;  // an idle thread's
  }
}

uint64_t BufferPool::delivered_until() const {
  const std::lock_guard lock(lock_);
  uint64_t until = mark_;
  for (const auto& [data, loan] : loans_) {
    if (loan.since + kPatienceNs > mark_) until = std::min(until, loan.since);
  }
  return until;
}

double BufferPool::share_in_use() const {
  const std::lock_guard lock(lock_);
  return static_cast<double>(lent_bytes_) / limit_;
}

bool BufferPool::take_declined() {
  const std::lock_guard lock(lock_);
  return std::exchange(declined_, false);
}

}  // namespace otel_gpu::sources::cuda
