#include "sources/nccl/settings.h"

#include <cstdlib>
#include <fstream>
#include <string>

#include "sources/common/library.h"

namespace otel_gpu::sources::nccl {
namespace {

bool names_a_plugin(const std::string& path) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.rfind(kPluginVariable, 0) == 0) return true;
  }
  return false;
}

}  // namespace

bool user_has_plugin() {
  const char* chosen = getenv("NCCL_CONF_FILE");
  const char* home = getenv("HOME");
  return names_a_plugin(chosen && *chosen ? chosen
                                          : std::string(home ? home : "") + "/.nccl.conf") ||
         names_a_plugin("/etc/nccl.conf") || Library::open("libnccl-profiler.so");
}

}  // namespace otel_gpu::sources::nccl
