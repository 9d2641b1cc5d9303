// CUPTI with no tracer: the kinds that otel_gpu enables, with the buffers saved or thrown away.
#include <cupti.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <vector>

#define CUPTI(function) reinterpret_cast<decltype(&function)>(dlsym(cupti, #function))

namespace {

constexpr size_t kBufferBytes = 1 << 20;
constexpr CUpti_ActivityKind kKinds[] = {CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_ACTIVITY_KIND_DRIVER,
                                         CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET,
                                         CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL};

void* cupti;
FILE* saved;
std::mutex saving;

// A line for each record: its bytes in hex, then the name of its kernel or call.
void save(CUpti_Activity* record, const uint8_t* end) {
  const char* name = nullptr;
  if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    name = reinterpret_cast<CUpti_ActivityKernel9*>(record)->name;
  } else if (record->kind == CUPTI_ACTIVITY_KIND_RUNTIME ||
             record->kind == CUPTI_ACTIVITY_KIND_DRIVER) {
    const bool driver = record->kind == CUPTI_ACTIVITY_KIND_DRIVER;
    const auto domain = driver ? CUPTI_CB_DOMAIN_DRIVER_API : CUPTI_CB_DOMAIN_RUNTIME_API;
    CUPTI(cuptiGetCallbackName)(domain, reinterpret_cast<CUpti_ActivityAPI*>(record)->cbid, &name);
  }
  for (auto* byte = reinterpret_cast<uint8_t*>(record); byte != end; ++byte) {
    std::fprintf(saved, "%02x", *byte);
  }
  std::fprintf(saved, " %s\n", name ? name : "");
}

void request(uint8_t** buffer, size_t* size, size_t* max_records) {
  *buffer = static_cast<uint8_t*>(std::malloc(*size = kBufferBytes));
  *max_records = 0;
}

void complete(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t used) {
  const std::lock_guard lock(saving);
  CUpti_Activity *record = nullptr, *previous = nullptr;
  while (saved && CUPTI(cuptiActivityGetNextRecord)(buffer, used, &record) == CUPTI_SUCCESS) {
    if (previous) save(previous, reinterpret_cast<uint8_t*>(record));
    previous = record;
  }
  if (previous) save(previous, buffer + used);
  std::free(buffer);
}

}  // namespace

extern "C" {

// `file` may be null. Returns CUPTI's first error, or 0.
int bare_start(const char* library, const char* file) {
  cupti = dlopen(library, RTLD_LAZY);
  saved = file ? std::fopen(file, "w") : nullptr;
  CUpti_SubscriberHandle subscriber;
  const auto ignore = [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {};
  int result = CUPTI(cuptiSubscribe)(&subscriber, ignore, nullptr);
  if (!result) result = CUPTI(cuptiSetThreadIdType)(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
  if (!result) result = CUPTI(cuptiActivityRegisterCallbacks)(request, complete);
  for (const auto kind : kKinds) result = result ? result : CUPTI(cuptiActivityEnable)(kind);
  return result;
}

void bare_stop() {
  for (const auto kind : kKinds) CUPTI(cuptiActivityDisable)(kind);
  CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  const std::lock_guard lock(saving);
  if (saved) std::fclose(saved);
  saved = nullptr;
}

// Uses up correlation ids with the driver's cheapest call.
void bare_spend_ids(unsigned threads, uint64_t calls_each) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  const auto call = reinterpret_cast<decltype(&cuCtxGetCurrent)>(dlsym(driver, "cuCtxGetCurrent"));
  std::vector<std::thread> callers;
  while (callers.size() < threads) {
    callers.emplace_back([=] {
      CUcontext context;
      for (uint64_t count = 0; count < calls_each; ++count) call(&context);
    });
  }
  for (std::thread& caller : callers) caller.join();
}
}
