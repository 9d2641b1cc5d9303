// A thread that waits while helper threads work for it lends them its span and its ranges.
#pragma once

#include <deque>
#include <string>
#include <unordered_map>

#include "core/model.h"

namespace otel_gpu {

struct Loan {
  Time start;
  Time end;
  Ref<Scope> scope;
  Ref<Range> range;
  std::string borrowers;  // how the helper threads' names begin
};

class Loans {
 public:
  void open(uint32_t lender, Loan loan);
  void close(uint32_t lender, Time time);

  // The loan that `thread` was working under. If the `lender` is not known (0), the thread must be
  // named as a borrower, and all loans open to it must be of one scope.
  const Loan* find(uint32_t thread, uint32_t lender, Time time);
  void forget_before(Time time);

 private:
  const std::string& name_of(uint32_t thread);

  std::unordered_map<uint32_t, std::deque<Loan>> by_lender_;
  std::unordered_map<uint32_t, std::string> names_;
};

}  // namespace otel_gpu
