// Joins each activity to the call that queued it, whichever arrives first.
#pragma once

#include <array>
#include <vector>

#include "core/intake/inbox.h"
#include "core/link/launch_table.h"
#include "core/link/recovery.h"

namespace otel_gpu {

using Watermarks = std::array<Time, kMostSources>;

// An activity's launch is among these calls, or was released before.
struct Released {
  std::vector<Ref<Launch>> calls;
  std::vector<Linked> activities;
  Time held_since = kNever;  // kernels that started after this may still be waiting for a launch
};

// A call waits for its source's watermark, since one that encloses it may still come. An activity
// waits for its call, until the watermark shows that there is none.
class Linker {
 public:
  Linker(const MemoryShares& memory, Counters& counters, Fates& fates)
      : memory_(memory), counters_(counters), fates_(fates) {}

  // Moves the batch's calls and activities in, and all that need wait no longer out.
  void link(Batch& batch, const Watermarks& watermarks, const Progress& progress, Released& out);
  // Call once the later stages have seen what was released.
  void expire(Time now);

 private:
  void add(Call&& call);
  void join(Batch& batch, const Watermarks& watermarks, const Progress& progress, Released& out);
  void recover(const Watermarks& watermarks, const Progress& progress, Released& out);
  void release_calls(const Watermarks& watermarks, const Progress& progress, Released& out);
  bool release(Activity& activity, Time orphan_before, bool crowded, Released& out);
  Launch* launch_of(const Activity& activity) const;

  const MemoryShares& memory_;
  Counters& counters_;
  Fates& fates_;
  std::array<LaunchTable, kMostSources> tables_;
  std::array<Recovery, kMostSources> recoveries_;
  uint64_t lost_before_ = 0;
  std::vector<Ref<Launch>> waiting_calls_;
  std::vector<Activity> waiting_activities_;
};

}  // namespace otel_gpu
