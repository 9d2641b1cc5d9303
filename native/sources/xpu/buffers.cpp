#include "sources/xpu/buffers.h"

#include "sources/xpu/pti.h"

namespace otel_gpu::sources::xpu {
namespace {

constexpr size_t kLargeBytes = 64 << 10;
constexpr size_t kLargestPlausibleRecord = 4 << 10;

std::unique_ptr<Buffer> spare_or_new(std::vector<std::unique_ptr<Buffer>>& spare, size_t size) {
  while (!spare.empty()) {
    std::unique_ptr<Buffer> buffer = std::move(spare.back());
    spare.pop_back();
    if (buffer->size == size) return buffer;  // otherwise it is one that PTI refused
  }
  auto buffer = std::make_unique<Buffer>(Buffer{std::make_unique<unsigned char[]>(size), size});
  std::memset(buffer->bytes.get(), kUnwritten, size);
  return buffer;
}

}  // namespace

Buffers::Buffers(size_t memory_share, Reader reader)
    : reader_(std::move(reader)), large_left_(memory_share / kLargeBytes) {}

void Buffers::lend(unsigned char** bytes, size_t* size) {
  const std::lock_guard lock(lending_);
  const bool large = large_left_ && !offering_;
  auto buffer =
      large ? spare_or_new(spare_large_, kLargeBytes) : spare_or_new(spare_small_, smallest_);
  large_left_ -= large;
  *bytes = buffer->bytes.get();
  *size = buffer->size;
  lent_[*bytes] = std::move(buffer);
}

void Buffers::take_back(unsigned char* bytes, size_t used) {
  const std::lock_guard reading(reading_);
  std::unique_lock lending(lending_);
  auto entry = lent_.extract(bytes);
  if (!entry) return;
  lending.unlock();

  Buffer& buffer = *entry.mapped();
  reader_(buffer, std::min(used, buffer.size), true);
  std::memset(bytes, kUnwritten, buffer.size);
  buffer.last_read = nullptr;

  lending.lock();
  const bool large = buffer.size == kLargeBytes;
  large_left_ += large;
  (large ? spare_large_ : spare_small_).push_back(std::move(entry.mapped()));
}

void Buffers::read_lent() {
  const std::lock_guard reading(reading_);
  std::vector<Buffer*> buffers;
  {
    const std::lock_guard lending(lending_);
    for (const auto& [bytes, buffer] : lent_) buffers.push_back(buffer.get());
  }
  for (Buffer* buffer : buffers) reader_(*buffer, buffer->size, false);
}

uint32_t Buffers::agree_on_smallest(const std::function<uint32_t()>& offer) {
  std::unique_lock lock(lending_);
  offering_ = true;
  for (;; smallest_ *= 2) {
    lock.unlock();
    const uint32_t result = offer();
    lock.lock();
    if (result == kPtiBadArgument && smallest_ < kLargestPlausibleRecord) continue;
    offering_ = false;
    return result;
  }
}

}  // namespace otel_gpu::sources::xpu
