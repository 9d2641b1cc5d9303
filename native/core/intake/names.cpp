#include "core/intake/names.h"

#include <cstring>

#include "core/base/text.h"
#include "core/intake/kernel_name.h"

namespace otel_gpu {
namespace {

// Past this, a name cannot be demangled and only its start is shown.
constexpr size_t kLongestRawName = 2 * kLongestText;

size_t footprint(const Name& name) {
  return sizeof name + 96 + name.raw.size() + name.full.size() + name.brief.size();
}

}  // namespace

NameTable::NameTable(size_t limit, Counters& counters) : limit_(limit), counters_(counters) {
  overflow_.full = overflow_.brief = "(name lost)";
}

Name* NameTable::intern(const char* text) {
  if (!text) return nullptr;
  Recent& recent = recent_[(reinterpret_cast<uintptr_t>(text) * 0x9E3779B97F4A7C15ull) >> 55];
  if (recent.pointer == text && !std::strncmp(text, recent.name->raw.c_str(), kLongestRawName)) {
    return recent.name;
  }
  Name* name = look_up({text, strnlen(text, kLongestRawName)});
  if (!name) {
    counters_.count(Flaw::kNameLost);
    return &overflow_;
  }
  recent = {text, name};
  return name;
}

Name* NameTable::look_up(std::string_view text) {
  if (const auto known = names_.find(text); known != names_.end()) return known->second.get();
  if (bytes_ >= limit_ && monotonic_now() >= next_sweep_) {
    drop_unused();
    // A sweep that frees little must not be repeated for every record.
    if (bytes_ > limit_ / 8 * 7) next_sweep_ = monotonic_now() + 20 * kMillisecond;
  }
  if (bytes_ >= limit_) return nullptr;

  auto name = std::make_unique<Name>();
  name->raw = text;
  name->full = clean_text(demangle(name->raw));
  name->brief = short_kernel_name(name->full);
  name->is_communication = is_communication_kernel(name->full);
  bytes_ += footprint(*name);
  name->is_permanent = permanent_bytes_ < limit_ / 4;
  if (name->is_permanent) permanent_bytes_ += footprint(*name);
  const std::string_view key = name->raw;
  return names_.emplace(key, std::move(name)).first->second.get();
}

void NameTable::clear() {
  recent_ = {};
  names_.clear();
  bytes_ = permanent_bytes_ = 0;
}

void NameTable::drop_unused() {
  recent_ = {};
  for (auto entry = names_.begin(); entry != names_.end();) {
    if (entry->second->is_permanent || entry->second->references.load(std::memory_order_acquire)) {
      ++entry;
      continue;
    }
    bytes_ -= footprint(*entry->second);
    entry = names_.erase(entry);
  }
}

}  // namespace otel_gpu
