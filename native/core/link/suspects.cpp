#include "core/link/suspects.h"

#include <algorithm>

#include "core/link/launch_table.h"

namespace otel_gpu {
namespace {

constexpr size_t kLargestGroup = 32;
constexpr Time kLargestUnseenSkew = kMillisecond;
// Every stray is held against the launches that may never be answered, so few of those are kept.
constexpr size_t kMostStale = 256;
constexpr Time kOverdue = 10 * kSecond;

// Null if it is unknown, or was lost.
const Name* name_of(const Activity* work) {
  return work && work->name && !work->name->raw.empty() ? work->name.get() : nullptr;
}

bool are_equal(const Name* name, const Name* other) {
  return name == other || (name && other && name->full == other->full);
}

bool name_fits(const Call& call, const Activity& kernel) {
  const Name *expected = name_of(call.expects.get()), *given = name_of(&kernel);
  return !expected || !given || are_equal(expected, given);
}

bool share_stream(const Call& call, const Call& other) {
  return call.expects && other.expects &&
         call.expects->has & other.expects->has & OTEL_GPU_HAS_STREAM &&
         call.expects->stream == other.expects->stream &&
         device_of(*call.expects) == device_of(*other.expects);
}

bool waits_for(const Call& wait, const Call& call) {
  if (!(wait.flags & OTEL_GPU_CALL_WHOLE_DEVICE)) return share_stream(wait, call);
  return call.expects && device_of(*call.expects) == device_of(*wait.expects);
}

// The graph of a neighbour, if there is just one such graph.
Launch* graph_around(const Stray& stray) {
  Launch *previous = stray.previous.graph.get(), *next = stray.next.graph.get();
  if (stray.next.started == kNever || (previous && next && previous != next)) return nullptr;
  return previous ? previous : next;
}

}  // namespace

void Suspects::add(Launch& launch) {
  const Call& call = launch.call;
  const bool single = !(call.flags & OTEL_GPU_CALL_GRAPH);
  open_.push_back({&launch, single && call.kind == OTEL_GPU_LAUNCH && call.expects});
}

void Suspects::arrange(const std::vector<const Call*>& waits) {
  const auto answered = [](const Suspect& suspect) { return suspect.launch->answered; };
  open_.erase(std::remove_if(open_.begin(), open_.end(), answered), open_.end());
  sort_by(open_, [](const Suspect& suspect) { return suspect.call().start; });
  if (waits.empty()) return;
  for (Suspect& suspect : open_) {
    if (suspect.done_by != kNever) continue;
    const Call& call = suspect.call();
    const auto later = std::partition_point(
        waits.begin(), waits.end(), [&](const Call* wait) { return wait->start < call.end; });
    const auto wait =
        std::find_if(later, waits.end(), [&](const Call* one) { return waits_for(*one, call); });
    if (wait != waits.end()) suspect.done_by = (*wait)->end;
  }
}

std::vector<Suspects::Suspect*> Suspects::fitting(const Stray& stray, bool only_owing) {
  while (!open_.empty() && open_.front().launch->answered) open_.pop_front();
  std::vector<Suspect*> found;
  for (Suspect& suspect : open_) {
    if (only_owing && !suspect.owes_kernel) continue;
    const Call& call = suspect.call();
    if (call.start > stray.kernel.start + skew_) break;
    if (precedes(stray.next.call, interval_of(call))) break;
    if (!suspect.launch->answered && !precedes(interval_of(call), stray.previous.call) &&
        !ran_after(stray.kernel, suspect.done_by) && name_fits(call, stray.kernel) &&
        queues_.route(call, stray.kernel) != Queues::kElsewhere) {
      found.push_back(&suspect);
    }
  }
  return found;
}

// The launches like `first` whose kernels must have started by the time that its own must, and the
// strays that did. The run is open if no neighbour or synchronisation has set such a time yet.
Suspects::Count Suspects::count_run(const Suspect& first, const Queue& queue,
                                    bool last_chance) const {
  const Stray& stray = queue.strays.front();
  const auto deadline = [&](const Suspect& suspect) {
    const bool ahead = precedes(interval_of(suspect.call()), stray.next.call);
    return std::min(suspect.done_by, ahead ? stray.next.started : kNever);
  };
  const Time until = deadline(first);
  Count count{1, 0, until != kNever};
  if (!count.is_closed && !last_chance) return {};
  const Time last_launch = count.is_closed ? until : stray.kernel.start;
  for (const Suspect& other : open_) {
    if (other.call().start > last_launch) break;
    count.launches +=
        &other != &first && other.call().start >= first.call().start && other.owes_kernel &&
        !other.launch->answered && deadline(other) <= until &&
        share_stream(other.call(), first.call()) &&
        are_equal(name_of(other.call().expects.get()), name_of(first.call().expects.get()));
  }
  for (const Stray& other : queue.strays) {
    if (count.kernels > count.launches || other.kernel.start > until) break;
    count.kernels += name_fits(first.call(), other.kernel);
  }
  return count;
}

Launch* Suspects::identify(const Queue& queue, bool last_chance) {
  const Stray& stray = queue.strays.front();
  const std::vector<Suspect*> fits = fitting(stray);
  if (fits.empty()) return graph_around(stray);
  const bool beside_graph = stray.previous.graph || stray.next.graph;
  if (fits.size() == 1 && !beside_graph) {
    return fits[0]->call().flags & OTEL_GPU_CALL_GRAPH ? nullptr : fits[0]->launch.get();
  }

  // Several fit. The first in line has it, if each of the others would have had to wait for that.
  const auto owing =
      std::find_if(fits.begin(), fits.end(), [](const Suspect* one) { return one->owes_kernel; });
  const bool tied = queue.strays.size() > 1 && queue.strays[1].kernel.start == stray.kernel.start;
  if (owing == fits.end() || tied) return nullptr;
  const Suspect& first = **owing;
  const Queues::Route route = queues_.route(first.call(), stray.kernel);
  const Count run = count_run(first, queue, last_chance);
  // With a kernel missing, there is no telling whose.
  if (route == Queues::kChanging || run.kernels < run.launches) return nullptr;
  const bool none_to_spare = route == Queues::kHere && run.is_closed && run.kernels == run.launches;
  if (beside_graph && !none_to_spare) return nullptr;
  const bool leads = std::all_of(fits.begin(), fits.end(), [&](const Suspect* other) {
    if (other == &first || (none_to_spare && !other->owes_kernel)) return true;
    return precedes(interval_of(first.call()), interval_of(other->call())) &&
           (route == Queues::kHere || share_stream(first.call(), other->call()));
  });
  return leads ? first.launch.get() : nullptr;
}

void Suspects::leave_unlinked(const Stray& stray, bool all_were_seen) {
  const std::vector<Suspect*> fits = fitting(stray, /*only_owing=*/!all_were_seen);
  bool may_be_of_graph = stray.previous.graph || stray.next.graph;
  for (Suspect* suspect : fits) {
    suspect->owes_kernel = false;
    may_be_of_graph |= suspect->call().flags & OTEL_GPU_CALL_GRAPH;
  }
  if (!all_were_seen || may_be_of_graph) return;
  fits.empty() ? doubt_unexplained(stray.kernel) : eliminate(fits);
}

// Perhaps the device's clock is early, or a stream has changed queues.
void Suspects::doubt_unexplained(const Activity& kernel) {
  bool measured = false;
  for (Suspect& suspect : open_) {
    const Time lead = suspect.call().start - kernel.start;
    if (lead > kLargestUnseenSkew) break;
    if (suspect.launch->answered || !name_fits(suspect.call(), kernel)) continue;
    suspect.owes_kernel = false;
    if (lead > 0 && !std::exchange(measured, true)) note_skew(lead);
  }
}

// If N strays each have one of the same N launches, all N have run, though we cannot say as which.
void Suspects::eliminate(const std::vector<Suspect*>& group) {
  if (group.size() > kLargestGroup) return;
  if (groups_.size() >= kLargestGroup) groups_.pop_front();
  std::vector<Ref<Launch>>& launches = groups_.emplace_back();
  for (const Suspect* suspect : group) launches.push_back(suspect->launch);

  const auto is_in_group = [&](const Ref<Launch>& launch) {
    return std::any_of(group.begin(), group.end(),
                       [&](const Suspect* one) { return one->launch.get() == launch.get(); });
  };
  const size_t strays = std::count_if(groups_.begin(), groups_.end(), [&](const auto& other) {
    return std::all_of(other.begin(), other.end(), is_in_group);
  });
  if (strays < group.size()) return;
  for (Suspect* suspect : group) suspect->launch->answered = true;
}

Suspects::Forgotten Suspects::expire(Time now, size_t most) {
  while (!open_.empty() && open_.front().call().end < now - LaunchTable::kLongestQueueDelay) {
    open_.pop_front();
  }
  const auto is_stale = [&](const Suspect& suspect) {
    return !suspect.launch->answered && (!suspect.owes_kernel || suspect.done_by < now - kOverdue);
  };
  size_t stale = std::count_if(open_.begin(), open_.end(), is_stale), left = open_.size();
  Forgotten forgotten;
  const auto forget = [&](const Suspect& suspect) {
    if (!suspect.launch->answered) {
      if (left <= most && (stale <= kMostStale || !is_stale(suspect))) return false;
      stale -= is_stale(suspect);
      if (suspect.done_by == kNever) {
        forgotten.launched_until = std::max(forgotten.launched_until, suspect.call().end);
      } else {
        forgotten.ran_until = std::max(forgotten.ran_until, suspect.done_by);
      }
    }
    --left;
    return true;
  };
  open_.erase(std::remove_if(open_.begin(), open_.end(), forget), open_.end());
  return forgotten;
}

}  // namespace otel_gpu
