// Stands in for libamdhip64 and the GPU behind it. Work takes real time on its stream.
#include <dlfcn.h>

#include <cstring>
#include <map>
#include <mutex>
#include <set>

#include "amd/runtime.h"

namespace standin::amd {
namespace {

// HIP reports work from a thread of its own, so a little after a wait for it has returned.
constexpr uint64_t kReportDelayNs = 1'000'000;
constexpr uint64_t kLaunchLatencyNs = 3'000;

struct Device {
  std::recursive_mutex mutex;
  std::set<std::string> names;
  std::vector<uint32_t> stream_devices{0};
  std::map<std::pair<uint32_t, uint32_t>, uint64_t> busy_until;  // by device and stream
  std::vector<Work> running;
  uint64_t last_correlation = 0;
};
Device& state = *new Device;

std::atomic<Tracer*> current_tracer{nullptr};
std::atomic<bool> calls_forbidden{false};
bool sdk_was_invited = false;
thread_local uint32_t current_device;
thread_local int last_error;

// As rocprofiler-register does, once a library with kernels is loaded.
void look_for_tools() {
  if (!std::getenv("ROCP_TOOL_LIBRARIES") && !std::getenv("ROCPROFILER_REGISTER_LIBRARY")) return;
  const char* named = std::getenv("ROCPROFILER_REGISTER_LIBRARY");
  Dl_info self;
  dladdr(reinterpret_cast<void*>(look_for_tools), &self);
  const std::string path = self.dli_fname;
  const std::string beside = path.substr(0, path.rfind('/')) + "/librocprofiler-sdk.so";
  void* sdk = dlopen(named ? named : beside.c_str(), RTLD_LAZY | RTLD_GLOBAL);
  require(sdk, "a tool was named, but rocprofiler-sdk did not load");
  reinterpret_cast<void (*)()>(dlsym(sdk, "standin_start_sdk"))();
  sdk_was_invited = true;
}

const char* lasting(const char* name) {
  const std::lock_guard lock(state.mutex);
  return name ? state.names.insert(name).first->c_str() : nullptr;
}

void wait_until(uint64_t time) {
  while (now() < time) usleep(50);
}

uint64_t queue_work(const Invocation& call, bool traced, const Work* works, size_t count) {
  const std::lock_guard lock(state.mutex);
  uint64_t end = 0;
  for (Work work : std::vector(works, works + count)) {
    const uint64_t duration = work.end - work.start;
    uint64_t& busy_until = state.busy_until[{work.device, work.stream}];
    work.start += std::max(now() + kLaunchLatencyNs, busy_until);
    busy_until = end = work.end = work.start + duration;
    work.name = lasting(work.name);
    work.correlation = call.correlation;
    if (!tracer() || !tracer()->traces_work()) continue;
    tracer()->queued(work, traced);
    state.running.push_back(work);
  }
  return end;
}

uint64_t end_of_work(const Work& request, bool whole_device) {
  const std::lock_guard lock(state.mutex);
  uint64_t end = 0;
  for (const auto& [place, until] : state.busy_until) {
    if (whole_device || place.second == request.stream) end = std::max(end, until);
  }
  return end;
}

uint64_t next_correlation() {
  const std::lock_guard lock(state.mutex);
  return ++state.last_correlation;
}

}  // namespace

void set_tracer(Tracer* tracer) {
  require(!current_tracer || current_tracer == tracer, "both tracers are in use");
  current_tracer = tracer;
}
Tracer* tracer() { return current_tracer; }
void forbid_calls(bool forbidden) { calls_forbidden = forbidden; }

void start_runtime() {
  static std::once_flag once;
  std::call_once(once, [] { start_hsa(!sdk_was_invited && !tracer()); });
}

void report_later(const Work& work) {
  const std::lock_guard lock(state.mutex);
  state.running.push_back(work);
}

// Latest first, since nothing promises an order.
void report_finished_work(bool all) {
  static auto& reporting = *new std::mutex;
  const std::lock_guard one_at_a_time(reporting);
  std::vector<Work> finished;
  {
    const std::lock_guard lock(state.mutex);
    const uint64_t time = all ? UINT64_MAX : now();
    const auto runs = [&](const Work& work) { return work.end + kReportDelayNs > time; };
    const auto over = std::stable_partition(state.running.begin(), state.running.end(), runs);
    finished.assign(over, state.running.end());
    state.running.erase(over, state.running.end());
  }
  std::for_each(finished.rbegin(), finished.rend(), [](Work& work) { tracer()->finished(work); });
}

bool enter(const Invocation& call, uint64_t time) {
  require(!calls_forbidden, "HIP was called while the SDK was starting");
  current_device = call.request.device;
  if (!tracer() || !tracer()->traces(call.api)) return false;
  pin_thread_time(time);
  tracer()->call_back(call, true);
  return true;
}

void leave(const Invocation& call, uint64_t time) {
  last_error = call.result;
  pin_thread_time(time);
  tracer()->call_back(call, false);
  pin_thread_time(0);
}

void create_streams(uint32_t last, uint32_t device) {
  static auto& creating = *new std::mutex;
  const std::lock_guard in_order(creating);
  while (state.stream_devices.size() <= last) {
    Invocation call{api_named("hipStreamCreateWithFlags"), {}, next_correlation(), 0, 0};
    call.request.stream = state.stream_devices.size();
    {
      const std::lock_guard lock(state.mutex);
      state.stream_devices.push_back(device);
    }
    if (enter(call, 0)) leave(call, 0);
  }
}

extern "C" {

// Each piece of work's start and end count from when its stream is free. Returns the call's id.
uint64_t standin_call(const char* api, const Work* request, const Work* work, size_t count,
                      int result) {
  start_runtime();
  create_streams(request->stream, request->device);
  Invocation call{api_named(api), *request, next_correlation(), uint32_t(gettid()), result};
  require(call.api < apis().size(), "unknown call");
  call.request.name = lasting(request->name);
  const bool traced = enter(call, 0);
  const uint64_t end = queue_work(call, traced, work, count);
  const std::string_view name = api;
  if (name.find("Synchronize") != name.npos) {
    wait_until(end_of_work(*request, name != "hipStreamSynchronize"));
  } else if (name.substr(0, 9) == "hipMemcpy" && name.find("Async") == name.npos) {
    wait_until(end);
  }
  if (traced) leave(call, 0);
  return call.correlation;
}

int standin_is_started() { return hsa_is_started(); }

int hipGetStreamDeviceId(uintptr_t stream) {
  require(hsa_is_started() && !calls_forbidden, "HIP was called ahead of the program");
  const std::lock_guard lock(state.mutex);
  return stream ? state.stream_devices.at(uint32_t(stream) / 0x100) : current_device;
}
const char* hipKernelNameRefByPtr(const char* function, void*) { return function; }
const char* hipKernelNameRef(const char* function) { return function - 1; }
int hipPeekAtLastError() { return last_error; }
const char* hipGetErrorName(int error) {
  return error == 9 ? "hipErrorInvalidConfiguration" : "hipErrorUnknown";
}
}

namespace {

// After this file's other globals, which the SDK's start may use.
const bool loaded = [] {
  look_for_tools();
  if (setting("STANDIN_STARTED", 0)) start_runtime();
  return true;
}();

}  // namespace
}  // namespace standin::amd
