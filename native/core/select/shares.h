// Divides each step's busy time among its members, and keeps one running share for each.
#pragma once

#include <unordered_map>
#include <vector>

#include "core/model.h"
#include "core/summarise/summary.h"

namespace otel_gpu {

class Shares {
 public:
  // A share is held back until every step that it expects has closed.
  void expect(const Scope& step);
  void add_busy(const Scope& step, Time busy, Time now);
  void close(const Scope& step, Interval extent, Time now);

  // Those whose last step has closed, or that have been idle or running for long.
  std::vector<Share> take_due(const Progress& progress, size_t limit);

 private:
  struct Running {
    Share share;
    size_t open_steps = 0;
    bool had_last = false;
    bool continues = false;
    Time since = kNever;
    Time touched = 0;
  };

  Running& of(const Member& member, Time now);

  std::unordered_map<SpanContext, Running, SpanContext::Hash> running_;
};

}  // namespace otel_gpu
