// Holds attributed records, grouped by scope, until the selector has decided on them.
#pragma once

#include <list>
#include <unordered_map>

#include "core/base/settings.h"
#include "core/select/work.h"

namespace otel_gpu {

class Ring {
 public:
  Ring(Devices& devices, DetailSender& sender, Fates& fates)
      : devices_(devices), sender_(sender), fates_(fates) {}

  // Sets the level and the time for what is added next.
  void begin_batch(Detail detail, Time now);
  void add(Launch& launch);
  void add(Linked&& linked, Scope& scope);
  void add(Range& collective);

  // Finds or starts the scope's work. A root's always comes before its descendants' in `all`.
  Work& work_of(Scope& scope);
  std::list<Work>& all() { return works_; }
  std::list<Work>::iterator erase(std::list<Work>::iterator work);

  // The start of the latest whole-device sync that ended before `horizon`.
  Time quiet_since(Time horizon);

 private:
  Work& receiving(Scope& scope);

  Devices& devices_;
  DetailSender& sender_;
  Fates& fates_;
  Detail detail_ = Detail::kAuto;
  Time now_ = 0;
  std::list<Work> works_;
  std::unordered_map<const Scope*, Work*> by_scope_;
  Work* last_ = nullptr;
  Interval latest_sync_{kLongAgo, kLongAgo};
  Time quiet_since_ = kLongAgo;
};

}  // namespace otel_gpu
