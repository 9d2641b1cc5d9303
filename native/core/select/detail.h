// Sends launches, activities and ranges as spans, each with its ancestors.
#pragma once

#include <unordered_set>
#include <vector>

#include "core/select/sink.h"

namespace otel_gpu {

// Records of one scope that wait, unencoded, to be selected or not.
struct Held {
  bool empty() const { return activities.empty() && calls.empty() && collectives.empty(); }
  size_t bytes() const {
    return activities.capacity() * sizeof(Linked) + collectives.size() * (sizeof(Range) + 512) +
           (calls.size() + launches) * sizeof(Launch);
  }

  std::vector<Linked> activities;
  std::vector<Ref<Launch>> calls;  // syncs and failures, which need no activity to be spans
  std::vector<Ref<Range>> collectives;
  size_t launches = 0;
};

struct Allowance {
  size_t spans = 0;
  size_t bytes = 0;
};

class DetailSender {
 public:
  DetailSender(SpanSink& sink, Fates& fates) : sink_(sink), fates_(fates) {}

  void send(const Linked& linked, const Scope& scope);
  void send(Launch& launch);
  void send(Range* range);

  struct Outcome {
    Allowance spent;
    size_t omitted = 0;  // activities
  };
  // Sends all if it fits, or else failures and then the longest. If more of the scope is to come,
  // half of the bytes are left for that.
  Outcome send_within(const Held& held, const Scope& scope, Allowance allowance, bool more_to_come);

  // A range that was selected while open goes once it has closed.
  void send_closed_ranges();

 private:
  struct Candidate;
  using Ancestors = std::unordered_set<const void*>;

  Allowance cost(const Candidate& candidate, const Scope& scope, Ancestors* counted);
  bool all_fit(const std::vector<Candidate>& candidates, const Scope& scope, Allowance allowance);

  SpanSink& sink_;
  Fates& fates_;
  std::vector<Ref<Range>> still_open_;
};

}  // namespace otel_gpu
