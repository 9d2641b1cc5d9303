// Preloaded, it lets a test step the wall clock of its own process alone.

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <atomic>

static std::atomic<long> offset_seconds;

extern "C" void step_wall_clock(long seconds) { offset_seconds += seconds; }

extern "C" int clock_gettime(clockid_t clock, timespec* time) {
  const int result = syscall(SYS_clock_gettime, clock, time);
  if (clock == CLOCK_REALTIME) time->tv_sec += offset_seconds;
  return result;
}
