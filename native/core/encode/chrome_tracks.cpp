#include "core/encode/chrome_tracks.h"

namespace otel_gpu {
namespace {

constexpr size_t kMostLanes = 1024;
constexpr size_t kMostTracks = 4096;

}  // namespace

ChromeTracks::Track ChromeTracks::make_track(const Placement& placement, size_t lane,
                                             std::vector<Named>& named) {
  ++tracks_;
  if (placement.track == Placement::kCall && lane == 0) return {host_pid_, placement.thread, {}};

  const bool on_device = placement.track == Placement::kStream;
  // As in Kineto, a stream's own track has its number.
  const bool keeps_number = on_device && lane == 0 && placement.stream < kFirstMadeUpTid;
  Track track{on_device ? placement.device : host_pid_,
              keeps_number ? uint32_t(placement.stream) : next_tid_++,
              {}};
  const std::string thread = "thread " + std::to_string(placement.thread);
  const std::string names[] = {"stream " + std::to_string(placement.stream),
                               thread,
                               thread,
                               thread + " ranges",
                               "GPU steps and windows",
                               "GPU summaries"};
  named.push_back({track.pid, track.tid, names[placement.track] + (lane ? " (overlap)" : "")});
  return track;
}

const ChromeTracks::Track& ChromeTracks::place(const Span& span, std::vector<Named>& named) {
  const Placement& placement = span.placement;
  if (placement.track == Placement::kNestedRange)
    return own_thread_ = {host_pid_, placement.thread, {}};
  if (++placed_ % 1024 == 0) fit_in_memory();

  const bool on_device = placement.track == Placement::kStream;
  std::vector<Track>& lanes =
      lanes_[{placement.track, on_device ? placement.device : placement.thread, placement.stream}];
  const Interval interval{span.start, span.end};
  for (size_t lane = 0;; ++lane) {
    if (lane == lanes.size()) lanes.push_back(make_track(placement, lane, named));
    if (lanes[lane].taken.take(interval) || lane + 1 == kMostLanes) return lanes[lane];
  }
}

void ChromeTracks::fit_in_memory() {
  if (tracks_ > kMostTracks) {
    // Threads and streams have come and gone. Those still in use are simply set up again.
    lanes_.clear();
    tracks_ = 0;
  }
  size_t bytes = 0;
  for (const auto& [group, lanes] : lanes_) {
    for (const Track& track : lanes) bytes += track.taken.bytes();
  }
  if (bytes <= limit_) return;
  for (auto& [group, lanes] : lanes_) {
    for (Track& track : lanes) track.taken.shrink_to(track.taken.bytes() * limit_ / bytes);
  }
}

}  // namespace otel_gpu
