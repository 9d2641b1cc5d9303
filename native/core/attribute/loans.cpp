#include "core/attribute/loans.h"

#include <algorithm>
#include <fstream>

namespace otel_gpu {
namespace {

constexpr size_t kMostLoansPerThread = 4096;
constexpr size_t kMostNames = 1024;

const Loan* loan_at(const std::deque<Loan>& loans, Time time) {
  const auto later = std::partition_point(loans.begin(), loans.end(),
                                          [&](const Loan& loan) { return loan.start <= time; });
  return later != loans.begin() && time <= std::prev(later)->end ? &*std::prev(later) : nullptr;
}

}  // namespace

void Loans::open(uint32_t lender, Loan loan) {
  close(lender, loan.start);
  std::deque<Loan>& loans = by_lender_[lender];
  if (loans.size() >= kMostLoansPerThread) loans.pop_front();
  loans.push_back(std::move(loan));
}

void Loans::close(uint32_t lender, Time time) {
  const auto found = by_lender_.find(lender);
  if (found != by_lender_.end())
    found->second.back().end = std::min(found->second.back().end, time);
}

const Loan* Loans::find(uint32_t thread, uint32_t lender, Time time) {
  if (by_lender_.empty() || lender == thread) return nullptr;
  if (lender) {
    const auto found = by_lender_.find(lender);
    return found == by_lender_.end() ? nullptr : loan_at(found->second, time);
  }
  const Loan* only = nullptr;
  for (const auto& [other, loans] : by_lender_) {
    const Loan* loan = loan_at(loans, time);
    if (!loan || other == thread || name_of(thread).rfind(loan->borrowers, 0) != 0) continue;
    if (only && only->scope.get() != loan->scope.get()) return nullptr;
    only = loan;
  }
  return only;
}

void Loans::forget_before(Time time) {
  for (auto entry = by_lender_.begin(); entry != by_lender_.end();) {
    std::deque<Loan>& loans = entry->second;
    while (!loans.empty() && loans.front().end < time) loans.pop_front();
    entry = loans.empty() ? by_lender_.erase(entry) : std::next(entry);
  }
  if (by_lender_.empty() || names_.size() > kMostNames) names_.clear();
}

const std::string& Loans::name_of(uint32_t thread) {
  const auto [entry, is_new] = names_.try_emplace(thread);
  if (is_new) {
    std::ifstream file("/proc/self/task/" + std::to_string(thread) + "/comm");
    std::getline(file, entry->second);
  }
  return entry->second;
}

}  // namespace otel_gpu
