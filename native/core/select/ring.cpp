#include "core/select/ring.h"

#include "core/attribute/scope_table.h"

namespace otel_gpu {
namespace {

bool awaits_work(const Call& call) { return call.kind == OTEL_GPU_LAUNCH && !call.error; }

bool is_span_without_work(const Call& call) {
  return call.kind == OTEL_GPU_SYNC || (call.kind == OTEL_GPU_LAUNCH && call.error);
}

}  // namespace

void Ring::begin_batch(Detail detail, Time now) {
  detail_ = detail;
  now_ = now;
}

Work& Ring::work_of(Scope& scope) {
  if (last_ && last_->scope.get() == &scope) return *last_;
  if (const auto found = by_scope_.find(&scope); found != by_scope_.end())
    return *(last_ = found->second);
  Scope& root = local_root(scope);
  Work* root_work = &root == &scope || !root.sampled ? nullptr : &work_of(root);
  Work& work = works_.emplace_back(scope, now_);
  if ((work.root = root_work)) ++root_work->open_descendants;
  by_scope_[&scope] = last_ = &work;
  return work;
}

std::list<Work>::iterator Ring::erase(std::list<Work>::iterator work) {
  if (work->root) --work->root->open_descendants;
  by_scope_.erase(work->scope.get());
  last_ = nullptr;
  return works_.erase(work);
}

Work& Ring::receiving(Scope& scope) {
  Work& work = work_of(scope);
  work.waiting_since = std::min(work.waiting_since, now_);
  if (detail_ == Detail::kAll) work.admission = Work::kAdmitted;
  return work;
}

void Ring::add(Launch& launch) {
  const Call& call = launch.call;
  // With several devices, such a sync says nothing of the others.
  if (call.flags & OTEL_GPU_CALL_WHOLE_DEVICE && !call.error && devices_.working() <= 1 &&
      call.start > latest_sync_.start) {
    latest_sync_ = {call.start, call.end};
  }
  if (!launch.scope->sampled) return fates_.change(launch.fate, Fate::kUnsampled);
  if (!is_span_without_work(call)) {
    fates_.change(launch.fate, Fate::kNoWork);
    if (!awaits_work(call)) return;
    ++launch.scope->unanswered_launches;
    return work_of(*launch.scope).note_launch(launch);
  }

  Work& work = receiving(*launch.scope);
  work.note_launch(launch);
  work.arrivals.add(call);
  fates_.change(launch.fate, Fate::kSummarised);
  if (detail_ == Detail::kAll) sender_.send(launch);
  if (detail_ == Detail::kAuto) work.held.calls.push_back(&launch);
}

void Ring::add(Linked&& linked, Scope& scope) {
  const size_t device_slot = devices_.add(linked, scope);
  Launch* launch = linked.launch.get();
  const bool first_of_launch = launch && !std::exchange(launch->has_work, true);
  if (!scope.sampled) return fates_.count(Fate::kUnsampled);

  Work& work = receiving(scope);
  if (first_of_launch && !is_span_without_work(launch->call)) {
    scope.unanswered_launches -= awaits_work(launch->call);
    // An "asynchronous" copy to pageable memory waits for its stream all the same.
    if (linked.activity.direction == OTEL_GPU_D2H && linked.activity.end <= launch->call.end &&
        !(launch->call.flags & OTEL_GPU_CALL_GRAPH)) {
      launch->call.flags |= OTEL_GPU_CALL_BLOCKS;
    }
    work.arrivals.add(launch->call);
    work.held.launches += detail_ == Detail::kAuto;
    fates_.change(launch->fate, Fate::kSummarised);
  }
  work.note_activity(linked);
  work.arrivals.add(linked, device_slot);
  if (detail_ == Detail::kAll) {
    sender_.send(linked, scope);
  } else if (detail_ == Detail::kAuto) {
    work.held.activities.push_back(std::move(linked));
  } else {
    ++work.arrivals.tally.omitted;
    fates_.count(Fate::kSummarised);
  }
}

void Ring::add(Range& collective) {
  if (!collective.scope || !collective.scope->sampled || detail_ == Detail::kSummary) return;
  Work& work = receiving(*collective.scope);
  work.has_collectives = true;
  work.extent = {
      std::min(work.extent.start, collective.start),
      std::max(work.extent.end, collective.end == kNever ? collective.start : collective.end)};
  if (detail_ == Detail::kAll) return sender_.send(&collective);
  work.held.collectives.push_back(&collective);
}

Time Ring::quiet_since(Time horizon) {
  // The margin is for the records of the work that it waited for.
  if (latest_sync_.end + 50 * kMillisecond < horizon) quiet_since_ = latest_sync_.start;
  return quiet_since_;
}

}  // namespace otel_gpu
