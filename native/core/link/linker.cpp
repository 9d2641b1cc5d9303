#include "core/link/linker.h"

#include <algorithm>
#include <tuple>

namespace otel_gpu {
namespace {

// Two calls with one id are one launch, seen at two levels, if they are this close.
constexpr Time kSameLaunch = 100 * kMillisecond;
// A call can end well after its work, if it blocks; and the device's clock can run a little early.
constexpr Time kOrphanGrace = 2 * kSecond;
constexpr Time kLargestSkew = kSecond;

bool outranks(const Call& call, const Call& other) {
  const auto rank = [](const Call& c) {
    return std::tuple(c.kind == OTEL_GPU_MAY_LAUNCH, c.depth, c.start, -c.end);
  };
  return rank(call) < rank(other);
}

void fill_gaps(Activity& activity, const Activity& expected) {
  const auto missing = [&](uint16_t field) { return expected.has & ~activity.has & field; };
  if (missing(OTEL_GPU_HAS_DEVICE)) activity.device = expected.device;
  if (missing(OTEL_GPU_HAS_STREAM)) activity.stream = expected.stream;
  if (missing(OTEL_GPU_HAS_QUEUE)) activity.queue = expected.queue;
  activity.has |= expected.has & (OTEL_GPU_HAS_DEVICE | OTEL_GPU_HAS_STREAM | OTEL_GPU_HAS_QUEUE);
  if (activity.kind != expected.kind) return;

  if (missing(OTEL_GPU_HAS_SHARED_MEMORY)) activity.shared_memory = expected.shared_memory;
  if (missing(OTEL_GPU_HAS_BYTES)) activity.bytes = expected.bytes;
  activity.has |= expected.has;
  if (!activity.grid[0]) std::copy_n(expected.grid, 3, activity.grid);
  if (!activity.block[0]) std::copy_n(expected.block, 3, activity.block);
  if (!activity.direction) activity.direction = expected.direction;
  if (!activity.name) activity.name = expected.name;
}

}  // namespace

void Linker::link(Batch& batch, const Watermarks& watermarks, const Progress& progress,
                  Released& out) {
  join(batch, watermarks, progress, out);
  recover(watermarks, progress, out);
}

void Linker::join(Batch& batch, const Watermarks& watermarks, const Progress& progress,
                  Released& out) {
  for (Call& call : batch.calls) add(std::move(call));
  release_calls(watermarks, progress, out);

  // The oldest give way when there is no more room to wait.
  const size_t most = memory_.waiting / 3 * 2 / sizeof(Activity);
  const Time grace = progress.urgency == Progress::kRoutine ? kOrphanGrace : 0;
  const auto try_release = [&](Activity& activity, bool crowded) {
    const bool final = progress.urgency == Progress::kFinal;
    return release(activity, watermarks[activity.source] - grace, crowded || final, out);
  };
  std::vector<Activity>& waiting = waiting_activities_;
  const auto retry_waiting = [&](size_t excess) {
    size_t seen = 0;
    waiting.erase(std::remove_if(waiting.begin(), waiting.end(),
                                 [&](Activity& one) { return try_release(one, seen++ < excess); }),
                  waiting.end());
  };
  retry_waiting(0);
  for (Activity& activity : batch.activities) {
    if (recoveries_[activity.source].adopt(activity)) continue;
    if (!try_release(activity, false)) waiting.push_back(std::move(activity));
  }
  if (waiting.size() <= most) return;
  // Those whose call is only waiting for the watermark lose nothing by going first.
  release_calls({}, {progress.now, progress.horizon, Progress::kFlush}, out);
  retry_waiting(0);
  if (waiting.size() > most) retry_waiting(waiting.size() - most);
}

void Linker::recover(const Watermarks& watermarks, const Progress& progress, Released& out) {
  const uint64_t lost = counters_.lost();
  const bool more_lost = std::exchange(lost_before_, lost) != lost;
  const size_t joined = out.activities.size();
  out.held_since = kNever;
  for (size_t source = 0; source < kMostSources; ++source) {
    Recovery& recovery = recoveries_[source];
    if (more_lost) recovery.note_loss(progress.now);
    recovery.resolve(watermarks[source], progress, memory_, out.activities);
    out.held_since = std::min(out.held_since, recovery.held_since());
  }
  for (size_t i = joined; i < out.activities.size(); ++i) {
    auto& [kernel, launch, match] = out.activities[i];
    if (!launch) counters_.count(Flaw::kOrphan);
    if (launch && launch->call.expects) fill_gaps(kernel, *launch->call.expects);
  }
}

void Linker::add(Call&& call) {
  LaunchTable& table = tables_[call.source];
  Launch* twin = call.correlation ? table.find(call.correlation) : nullptr;
  if (twin && call.start <= twin->call.end + kSameLaunch &&
      twin->call.start <= call.end + kSameLaunch) {
    fates_.count(Fate::kNoWork);
    Call& kept = twin->call;
    if (!twin->released && outranks(call, kept)) std::swap(call, kept);
    if (!kept.expects) kept.expects = std::move(call.expects);
    kept.flags |=
        call.flags & (OTEL_GPU_CALL_GRAPH | OTEL_GPU_CALL_FIRST | OTEL_GPU_CALL_AFTER_GAP);
    return;
  }
  const Ref<Launch>& launch = waiting_calls_.emplace_back(new Launch(std::move(call)));
  const bool superseded = twin && twin->call.start > launch->call.start;
  if (launch->call.correlation && !superseded) table.add(launch);
}

void Linker::release_calls(const Watermarks& watermarks, const Progress& progress, Released& out) {
  const size_t most = memory_.waiting / 3 / sizeof(Launch);
  size_t excess = waiting_calls_.size() - std::min(waiting_calls_.size(), most);
  if (progress.urgency != Progress::kRoutine) excess = waiting_calls_.size();

  size_t kept = 0;
  for (size_t i = 0; i < waiting_calls_.size(); ++i) {
    Ref<Launch>& launch = waiting_calls_[i];
    // An enclosing call ends a little after this one, perhaps just past the watermark.
    launch->released =
        i < excess || launch->call.end + kMillisecond < watermarks[launch->call.source];
    if (launch->released) {
      recoveries_[launch->call.source].add(*launch);
      out.calls.push_back(std::move(launch));
    } else {
      waiting_calls_[kept++] = std::move(launch);
    }
  }
  waiting_calls_.resize(kept);
}

Launch* Linker::launch_of(const Activity& activity) const {
  Launch* launch =
      activity.correlation ? tables_[activity.source].find(activity.correlation) : nullptr;
  if (!launch) return nullptr;
  const Time delay = activity.start - launch->call.start;
  const bool plausible = delay >= -kLargestSkew && delay <= LaunchTable::kLongestQueueDelay;
  return plausible || launch->call.near_clock_step ? launch : nullptr;
}

bool Linker::release(Activity& activity, Time orphan_before, bool crowded, Released& out) {
  Launch* launch = launch_of(activity);
  if (launch && launch->released) {
    recoveries_[activity.source].add(activity, *launch);
    if (launch->call.expects) fill_gaps(activity, *launch->call.expects);
    out.activities.push_back({std::move(activity), launch, Match::kExact});
    return true;
  }
  if (launch || (!crowded && activity.end >= orphan_before)) return false;
  counters_.count(Flaw::kOrphan);
  out.activities.push_back({std::move(activity), nullptr, Match::kNone});
  return true;
}

void Linker::expire(Time now) {
  for (LaunchTable& table : tables_) table.expire(now, memory_.launches);
}

}  // namespace otel_gpu
