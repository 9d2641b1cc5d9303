// The core's side of the source interface.
#pragma once

#include <map>
#include <mutex>
#include <string>

#include "core/intake/intake.h"
#include "otel_gpu_source.h"

namespace otel_gpu {

// Never freed, as the interface promises.
class SourceHost : public otel_gpu_host {
 public:
  SourceHost(Intake& intake, uint8_t index);

  // What the source has described, as a JSON object.
  std::string description();

 private:
  template <typename Action>
  static void with(const otel_gpu_host* host, Action action) noexcept;
  std::string described(const std::string& key);

  Intake& intake_;
  const uint8_t index_;
  std::mutex mutex_;
  std::map<std::string, std::string> description_;
};

}  // namespace otel_gpu
