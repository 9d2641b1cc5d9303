// A union of time intervals in bounded memory.
#pragma once

#include <cstddef>
#include <vector>

#include "core/base/time.h"

namespace otel_gpu {

struct Interval {
  Time start;
  Time end;
};

// Exact until `shrink_to` merges its oldest intervals into blocks. A block still knows how much of
// it is covered, but not where, so only answers that cut through one are estimates.
class IntervalSet {
 public:
  // Adds intervals sorted by start, and returns how much time they newly cover.
  Time add(const Interval* sorted, size_t count);
  Time add(const std::vector<Interval>& sorted) { return add(sorted.data(), sorted.size()); }
  // Returns how much of `other` was not yet covered, looking only at `within`.
  Time add(const IntervalSet& other, Interval within);

  Time covered(Interval within) const;

  void shrink_to(size_t bytes);
  size_t bytes() const { return blocks_.size() * sizeof(Block); }

 private:
  struct Block {
    Time start;
    Time end;
    Time covered;
  };

  size_t first_ending_after(Time time) const;
  template <typename BlockAt>
  Time merge(size_t count, BlockAt block_at);

  std::vector<Block> blocks_;
};

}  // namespace otel_gpu
