// One source's recent calls, by correlation id.
#pragma once

#include <deque>

#include "core/base/flat_map.h"
#include "core/model.h"

namespace otel_gpu {

class LaunchTable {
 public:
  // Work that starts later than this after a call is not that call's: the id has come round again.
  static constexpr Time kLongestQueueDelay = 600 * kSecond;

  Launch* find(uint64_t correlation) const {
    Launch* const* launch = by_correlation_.find(correlation);
    return launch ? *launch : nullptr;
  }

  void prefetch(uint64_t correlation) const { by_correlation_.prefetch(correlation); }

  // Takes the place of any other with its id.
  void add(const Ref<Launch>& launch);
  // Forgets calls by age and then by size, first those whose one activity has come.
  void expire(Time now, size_t limit);

 private:
  void forget_first(std::deque<Ref<Launch>>& queue);

  FlatMap<Launch*> by_correlation_;
  std::deque<Ref<Launch>> recent_;
  std::deque<Ref<Launch>> expecting_;
  bool carries_expectations_ = false;
};

}  // namespace otel_gpu
