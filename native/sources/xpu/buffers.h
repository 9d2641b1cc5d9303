// The buffers that PTI writes records into, one per thread.
//
// PTI's flush takes buffers away without the lock that its writers hold. While a program launches,
// it loses records and can corrupt the heap. So a running program is never flushed: buffers are
// lent out filled with a marker, and read where they are, as far as the marker has been replaced.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace otel_gpu::sources::xpu {

inline constexpr unsigned char kUnwritten = 0xA5;

// Whether PTI has stored all of these fields of a record.
template <typename... Field>
bool written(const Field&... fields) {
  const auto replaced = [](const auto& field) {
    unsigned char marker[sizeof field];
    std::memset(marker, kUnwritten, sizeof marker);
    return std::memcmp(&field, marker, sizeof marker) != 0;
  };
  return (replaced(fields) && ...);
}

struct Buffer {
  std::unique_ptr<unsigned char[]> bytes;
  size_t size;
  const unsigned char* last_read = nullptr;  // the last record that was taken, if any
};

class Buffers {
 public:
  // `finished`: PTI has given the buffer back, and `used` is exact. Otherwise it is the size.
  using Reader = std::function<void(Buffer&, size_t used, bool finished)>;

  // PTI gives back a buffer that has no room for its largest record: this one, after any record.
  static constexpr size_t kSingleRecordBytes = 208;

  Buffers(size_t memory_share, Reader reader);

  // On a launching thread, so it never waits for a reader. PTI cannot be refused: past our share of
  // memory it gets buffers for single records, which is slower but loses nothing.
  void lend(unsigned char** bytes, size_t* size);
  // Ignores a buffer of another client, such as torch.profiler.
  void take_back(unsigned char* bytes, size_t used);
  void read_lent();

  // Runs `offer`, during which `lend` gives a smallest buffer, with larger ones until PTI accepts.
  uint32_t agree_on_smallest(const std::function<uint32_t()>& offer);

 private:
  const Reader reader_;
  std::mutex reading_;
  std::mutex lending_;  // for all below; never held while reading
  size_t large_left_;
  size_t smallest_ = kSingleRecordBytes;
  bool offering_ = false;
  // Never freed: even the flush of a pause can overtake a thread that is about to write.
  std::vector<std::unique_ptr<Buffer>> spare_large_, spare_small_;
  std::unordered_map<const unsigned char*, std::unique_ptr<Buffer>> lent_;
};

}  // namespace otel_gpu::sources::xpu
