// Any bytes as a kernel's name, on their way to its span's name.
#include "checks.h"
#include "core/base/text.h"
#include "core/intake/names.h"

using namespace otel_gpu;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string raw(reinterpret_cast<const char*>(data), size);
  Counters counters;
  NameTable names(1 << 20, counters);
  const Name& name = *names.intern(raw.c_str());
  REQUIRE(fuzz::checked_text(name.full).size() <= kLongestText);
  REQUIRE(fuzz::checked_text(name.brief).size() <= 80);
  REQUIRE(name.brief.empty() == (raw[0] == 0));
  REQUIRE(nlohmann::json::parse(json_string(name.full)) == name.full);
  return 0;
}
