#define _GNU_SOURCE
#include "toy.h"

#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { LOG_SIZE = 16384 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* for all below */
static toy_event event_log[LOG_SIZE];
static size_t logged;
static uint64_t dropped, last_id, busy_until;
static int profiling;

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }

static void forget_parent(void) {
  logged = dropped = profiling = 0;
  unlock();
}

__attribute__((constructor)) static void prepare_for_forks(void) {
  pthread_atfork(lock, unlock, forget_parent);
}

static void log_event(const toy_event* event) {
  if (!profiling) return;
  if (logged < LOG_SIZE) {
    event_log[logged++] = *event;
  } else {
    ++dropped;
  }
}

uint64_t toy_now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

uint64_t toy_submit(toy_operation operation, const char* name, uint64_t stream,
                    uint64_t duration_ns, uint64_t bytes) {
  toy_event event = {.operation = operation, .start_ns = toy_now(), .thread = gettid()};
  snprintf(event.name, sizeof event.name, "%s", name);
  event.stream = stream;
  event.bytes = bytes;
  lock();
  event.id = ++last_id;
  event.end_ns = toy_now();
  log_event(&event);

  event.on_device = 1;
  event.start_ns = busy_until > event.end_ns ? busy_until : event.end_ns;
  event.end_ns = busy_until = event.start_ns + duration_ns;
  log_event(&event);
  unlock();
  return event.id;
}

void toy_synchronize(void) {
  toy_event event = {.operation = TOY_SYNCHRONIZE, .start_ns = toy_now(), .thread = gettid()};
  lock();
  const uint64_t idle_at = busy_until;
  unlock();
  while (toy_now() < idle_at) usleep(50);
  lock();
  event.end_ns = toy_now();
  log_event(&event);
  unlock();
}

void toy_set_profiling(int on) {
  lock();
  profiling = on;
  unlock();
}

size_t toy_take_events(toy_event* events, size_t most) {
  size_t taken = 0, kept = 0;
  lock();
  const uint64_t now = toy_now();
  for (size_t i = 0; i < logged; ++i) {
    if (taken < most && event_log[i].end_ns <= now) {
      events[taken++] = event_log[i];
    } else {
      event_log[kept++] = event_log[i];
    }
  }
  logged = kept;
  unlock();
  return taken;
}

uint64_t toy_take_dropped(void) {
  lock();
  const uint64_t count = dropped;
  dropped = 0;
  unlock();
  return count;
}
