// For LD_PRELOAD: prints which thread otel_gpu reads the environment on.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

extern "C" char* getenv(const char* name) noexcept {
  Dl_info caller;
  if (dladdr(__builtin_return_address(0), &caller) &&
      std::strstr(caller.dli_fname, "libotel_gpu")) {
    std::fprintf(stdout, "%s read on %s thread\n", name,
                 gettid() == getpid() ? "the main" : "a side");
    std::fflush(stdout);
  }
  return secure_getenv(name);
}
