// Stands in for libroctx64, which tells one listener of each call.
#include <atomic>
#include <cstdint>

namespace {

std::atomic<int (*)(uint32_t, uint32_t, void*)> listener{nullptr};

int report(uint32_t operation, const char* message) {
  struct {
    const char* message;
    uint64_t id;
  } data{message, 0};
  const auto function = listener.load();
  return function ? function(6, operation, &data) : 0;
}

}  // namespace

extern "C" {
void roctxRegisterTracerCallback(int (*function)(uint32_t, uint32_t, void*)) {
  listener = function;
}
void roctxMarkA(const char* message) { report(0, message); }
int roctxRangePushA(const char* message) { return report(1, message); }
int roctxRangePop() { return report(2, nullptr); }
}
