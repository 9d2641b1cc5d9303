#include "core/select/selector.h"

#include <algorithm>

namespace otel_gpu {
namespace {

constexpr Time kLongestHold = 2 * kSecond;
constexpr double kStepsPerSecond = 40;
constexpr size_t kAccountBytes = 256 << 10;

// Doubles after every sixteen, so that a span open for months stays within its trace's budget.
Time summary_period(const Scope& scope) {
  const uint32_t sent = std::max(scope.own_summaries, scope.total_summaries);
  return 10 * kSecond << std::min(sent / 16, 20u);
}

Interval own_span(const Work& work, Time now) {
  const Scope& scope = *work.scope;
  if (scope.is_window()) return work.extent;
  return {scope.start, std::max(scope.start, scope.ended() ? scope.end : now)};
}

}  // namespace

Selector::Selector(const Settings& settings, Ring& ring, Devices& devices, Windows& windows,
                   DetailSender& sender, SpanSink& sink, Counters& counters)
    : settings_(settings),
      ring_(ring),
      devices_(devices),
      windows_(windows),
      sender_(sender),
      sink_(sink),
      counters_(counters),
      spans_(settings.spans_per_second),
      steps_(kStepsPerSecond),
      traces_(settings.bytes_per_trace) {}

void Selector::add_step(Scope& step) {
  if (!step.sampled) return;
  ring_.work_of(step).is_new_step = true;
  shares_.expect(step);
}

void Selector::advance(const Progress& progress, Time held_since, Detail detail,
                       const std::vector<Interval>& pauses) {
  progress_ = progress;
  unlimited_ = detail == Detail::kAll;
  pauses_ = &pauses;
  const Time horizon = progress.urgency == Progress::kRoutine ? progress.horizon : kNever;
  quiet_since_ = ring_.quiet_since(std::min(horizon, held_since));
  if (const uint64_t lost = counters_.lost(); std::exchange(lost_, lost) != lost) {
    last_loss_ = progress.now;
  }
  spans_.advance(progress.now);
  steps_.advance(progress.now);

  // Descendants first, as a root's total waits for them; windows last, as steps may spill there.
  const auto turn = [](const Work& work) {
    return work.root ? 0 : work.scope->kind == Scope::kWindow ? 2 : 1;
  };
  for (int now_serving = 0; now_serving < 3; ++now_serving) {
    for (auto work = ring_.all().begin(); work != ring_.all().end();) {
      work = turn(*work) == now_serving && advance(*work) ? ring_.erase(work) : std::next(work);
    }
  }
  fit_in_memory();
  sender_.send_closed_ranges();
  for (const Share& share : shares_.take_due(progress, settings_.memory.spans)) {
    traces_.of(share.parent.trace).used += sink_.share(SpanSink::kSend, share);
  }
}

bool Selector::advance(Work& work) {
  const Scope& scope = *work.scope;
  const auto [now, horizon, urgency] = progress_;
  const bool flushing = urgency != Progress::kRoutine;
  const bool over =
      urgency == Progress::kFinal || horizon > scope.end || (flushing && scope.ended());
  const Work::Closure closure = work.settled(progress_, devices_, quiet_since_);
  const bool held_long = work.waiting_since <= now - kLongestHold;
  // Whether the root turns out slow or failed decides how much of this is worth sending.
  const bool awaits_root = work.root && !work.root->scope->ended() && !work.held.empty();
  if (over && closure != Work::kOpen && !work.open_descendants &&
      (!awaits_root || held_long || flushing)) {
    return retire(work, closure);
  }

  if (held_long || flushing) select(work, !over);
  if (!flushing && now < work.period_start + summary_period(scope)) return false;
  select(work, !over);
  const bool idle = work.own.tally.empty() && work.total.tally.empty();
  if (!idle) send_summaries(work, "period");
  // What has been sent under a step or window must not be left without its parent.
  if (flushing && over) send_own_span(work);
  work.period_start = now;
  return idle && !flushing && closure != Work::kOpen && !work.open_descendants &&
         scope.kind == Scope::kSpan;
}

bool Selector::retire(Work& work, Work::Closure closure) {
  Scope& scope = *work.scope;
  select(work, false);
  const bool timed_out = closure == Work::kTimedOut || work.timed_out_beneath;
  if (work.root) work.root->timed_out_beneath |= timed_out;
  const bool first_time = !scope.own_summaries && !scope.total_summaries;
  send_summaries(work, timed_out ? "timeout" : "");
  send_own_span(work);

  if (!scope.is_window() && scope.ended() && scope.start != kNever &&
      (first_time || work.duration(progress_.now) > summary_period(scope))) {
    slowness_.record(scope.name_hash, work.duration(progress_.now));
  }
  if (work.is_new_step) {
    shares_.close(scope, {scope.start, scope.start + work.duration(progress_.now)}, progress_.now);
  }
  return true;
}

bool Selector::is_urgent(const Work& work) const {
  const Scope& scope = *work.scope;
  const bool slow = scope.kind != Scope::kWindow && scope.start != kNever &&
                    slowness_.is_slow(scope.name_hash, work.duration(progress_.now));
  return slow || scope.failed || (work.root && is_urgent(*work.root));
}

bool Selector::admit(Work& work) {
  const Scope& scope = *work.scope;
  if (scope.kind != Scope::kStep) return true;
  if (work.admission == Work::kUndecided) {
    // The application's spans inside a step are sent whatever we decide, and need their parent.
    // So are other ranks' steps.
    const bool exempt = scope.sent || scope.has_children || scope.step->given.ranks > 1 ||
                        unlimited_ || settings_.offline;
    const bool admitted = exempt || steps_.available(is_urgent(work));
    if (admitted && !exempt) steps_.spend(1);
    work.admission = admitted ? Work::kAdmitted : Work::kRefused;
  }
  return work.admission == Work::kAdmitted;
}

TraceBudget& Selector::budget_of(const Scope& scope) {
  TraceBudget& budget = traces_.of(scope.ids.trace);
  if (scope.step && scope.step->given.bytes_per_trace)
    budget.limit = scope.step->given.bytes_per_trace;
  return budget;
}

void Selector::select(Work& work, bool more_to_come) {
  if (std::exchange(work.waiting_since, kNever) == kNever) return;
  const Scope& scope = *work.scope;
  const bool admitted = admit(work);
  if (!work.held.empty()) {
    const bool urgent = is_urgent(work);
    TraceBudget& budget = budget_of(scope);
    Allowance allowance;
    if (admitted && !(scope.step && scope.step->given.summaries_alone)) {
      allowance = {settings_.offline ? SIZE_MAX : spans_.available(urgent),
                   budget.available(urgent ? TraceBudget::kUrgent : TraceBudget::kOrdinary)};
    }
    const auto [spent, omitted] = sender_.send_within(work.held, scope, allowance, more_to_come);
    spans_.spend(spent.spans);
    budget.used += spent.bytes;
    work.arrivals.tally.omitted += omitted;
    work.held = {};
  }

  Arrivals& arrivals = work.arrivals;
  arrivals.finish();
  const auto credit = [&](Account& account) {
    const Time gained = account.add(arrivals);
    account.covered.shrink_to(kAccountBytes);
    return gained;
  };
  const Time busy = credit(work.own);
  if (scope.step) shares_.add_busy(scope, busy, progress_.now);
  if (work.root) credit(work.root->total);
  if (!work.root && scope.kind != Scope::kWindow) credit(work.total);
  if (!admitted && !work.root && !arrivals.tally.empty()) {
    // A step past the rate of steps has no span, and is counted in its window instead.
    if (Scope& window = windows_.at(scope.start); window.sampled) {
      Work& spill = ring_.work_of(window);
      credit(spill.own);
      spill.extent = {std::min(spill.extent.start, arrivals.tally.extent.start),
                      std::max(spill.extent.end, arrivals.tally.extent.end)};
    }
  }
  arrivals.clear();
}

void Selector::send_summaries(Work& work, std::string_view partial) {
  Scope& scope = *work.scope;
  if (!admit(work)) {
    work.own.tally = work.total.tally = {};
    return;
  }
  const Time from = scope.start == kNever ? work.extent.start : scope.start;
  const Time until = std::max(scope.ended() ? scope.end : progress_.now, work.extent.end);
  const auto overlaps = [&](const Interval& pause) {
    return pause.start < until && pause.end > from;
  };
  const bool continues = scope.own_summaries || scope.total_summaries;
  if (std::any_of(pauses_->begin(), pauses_->end(), overlaps)) {
    partial = "paused";
  } else if (last_loss_ > (continues ? work.period_start : from)) {
    partial = "loss";
  }
  // A remote parent is no root of ours, and a step with no spans inside has nothing to add.
  const bool has_total = scope.kind == Scope::kSpan ? scope.start != kNever : scope.has_children;
  if (!has_total) work.total.tally = {};
  send_summary(work, work.total, "total", partial, scope.total_summaries);
  send_summary(work, work.own, "self", partial, scope.own_summaries);
}

void Selector::send_summary(Work& work, Account& account, std::string_view kind,
                            std::string_view partial, uint32_t& sent_before) {
  if (account.tally.empty()) return;
  Summary summary = summarise(account, devices_);
  summary.parent = work.scope->ids;
  summary.scope = kind;
  summary.partial = partial.empty() && sent_before ? "period" : partial;
  const bool indispensable = !work.root && !sent_before;
  ++sent_before;

  TraceBudget& budget = budget_of(*work.scope);
  const size_t room =
      budget.available(work.root ? TraceBudget::kSummary : TraceBudget::kRootSummary);
  constexpr size_t kLargestSummary = 4096;
  if (unlimited_ || indispensable || room >= kLargestSummary ||
      room >= sink_.summary(SpanSink::kMeasure, summary)) {
    budget.used += sink_.summary(SpanSink::kSend, summary);
  } else {
    ++summaries_over_budget_;
  }
}

void Selector::send_own_span(Work& work) {
  Scope& scope = *work.scope;
  if (scope.kind == Scope::kSpan || scope.sent || !admit(work)) return;
  if (scope.is_window() && !scope.own_summaries && !work.has_collectives) return;
  scope.sent = true;
  budget_of(scope).used += sink_.scope(SpanSink::kSend, scope, own_span(work, progress_.now));
}

void Selector::fit_in_memory() {
  size_t bytes = 0;
  for (const Work& work : ring_.all()) bytes += work.bytes();
  const size_t limit = settings_.memory.ring;
  // The oldest are selected early; and if that is not enough, summarised early.
  for (auto work = ring_.all().begin(); bytes > limit && work != ring_.all().end(); ++work) {
    const size_t before = work->bytes();
    select(*work, !work->scope->ended() || work->scope->kind == Scope::kWindow);
    bytes = bytes + work->bytes() - before;
  }
  for (auto work = ring_.all().begin(); bytes > limit && work != ring_.all().end();) {
    const bool needed = work->open_descendants || (work->scope->step && !work->scope->ended());
    if (needed) {
      ++work;
      continue;
    }
    bytes -= std::min(bytes, work->bytes());
    const bool complete = progress_.horizon > work->scope->end && !work->scope->unanswered_launches;
    retire(*work, complete ? Work::kComplete : Work::kTimedOut);
    work = ring_.erase(work);
  }
}

}  // namespace otel_gpu
