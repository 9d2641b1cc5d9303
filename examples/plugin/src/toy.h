/* The runtime of an imaginary accelerator, which runs one thing at a time. */
#ifndef TOY_H
#define TOY_H

#include <stddef.h>
#include <stdint.h>

typedef enum { TOY_KERNEL, TOY_UPLOAD, TOY_DOWNLOAD, TOY_SYNCHRONIZE } toy_operation;

uint64_t toy_submit(toy_operation, const char* name, uint64_t stream, uint64_t duration_ns,
                    uint64_t bytes);
void toy_synchronize(void);

/* Its profiling interface. Times are CLOCK_MONOTONIC. */
typedef struct {
  toy_operation operation;
  int on_device; /* the work itself, rather than the call that queued it */
  uint64_t id, start_ns, end_ns, stream, bytes;
  uint32_t thread;
  char name[128];
} toy_event;

uint64_t toy_now(void);
void toy_set_profiling(int on);
/* Removes up to `most` events that have ended, and returns how many. */
size_t toy_take_events(toy_event* events, size_t most);
/* How many events found the log full since the last call. */
uint64_t toy_take_dropped(void);

#endif
