#include "sources/hip/roctracer.h"

#include <algorithm>
#include <vector>

#include "sources/common/guarded.h"
#include "sources/common/library.h"
#include "sources/hip/installation.h"
#include "sources/hip/ranges.h"
#include "sources/hip/roctracer_abi.h"

namespace otel_gpu::sources::hip {
namespace {

using namespace roctracer;

struct Roctracer final : Backend {
  bool resolve(const Library& library);
  void collect(Recorder& recorder, bool on) override;
  void flush() override { flush_pool(pool); }
  bool was_cut_off() override { return cut_off.exchange(false); }

  uint32_t (*major_version)();
  const char* (*operation_name)(uint32_t domain, uint32_t operation, uint32_t kind);
  int (*open_pool)(const PoolProperties*, void** pool);
  int (*flush_pool)(void* pool);
  int (*enable_callback)(uint32_t domain, uint32_t operation, ApiCallback, void*);
  int (*disable_callback)(uint32_t domain, uint32_t operation);
  int (*enable_records)(uint32_t domain, uint32_t operation, void* pool);
  int (*disable_records)(uint32_t domain, uint32_t operation);
  int (*set_properties)(uint32_t domain, void*);
  int (*get_timestamp)(uint64_t*);
  void (*start)();

  void* pool = nullptr;
  std::vector<Operation> operations;
  std::atomic<bool> collecting{false}, cut_off{false};
  std::atomic<int> stops{0};
};

Roctracer* tracer;  // never freed, since its callbacks may come during exit

void on_call(uint32_t, uint32_t operation, const void* data, void*) {
  Recorder* recorder = Recorder::current();
  if (!recorder) return;
  guarded(recorder->host(), [&] {
    const auto& call = *static_cast<const ApiData*>(data);
    if (call.phase == kEnter) return recorder->enter(call.correlation);
    recorder->leave({tracer->operations[operation], call.arguments, call.correlation, {}});
  });
}

void translate_transfer(const Record& record, otel_gpu_activity& work) {
  const uint32_t kind = record.kind;
  work.kind = kind == kFill || kind == kFillImage ? OTEL_GPU_MEMSET : OTEL_GPU_MEMCPY;
  if (kind == kRead || kind == kReadRectangle) work.direction = OTEL_GPU_D2H;
  if (kind == kWrite || kind == kWriteRectangle) work.direction = OTEL_GPU_H2D;
  // kCopyBuffer says nothing: HIP uses it for pinned host memory too. The call's argument decides.
  work.bytes = record.bytes;
  if (record.bytes) work.has |= OTEL_GPU_HAS_BYTES;
}

// On roctracer's thread. Kernels' names lie in its buffer.
void on_records(const char* begin, const char* end, void*) {
  Recorder* recorder = Recorder::current();
  if (!recorder) return;
  guarded(recorder->host(), [&] {
    Batch batch(*recorder);
    for (; begin + sizeof(Record) <= end; begin += sizeof(Record)) {
      const auto& record = *reinterpret_cast<const Record*>(begin);
      if (record.domain != kHipWork || record.operation > kCopy) continue;
      otel_gpu_activity& work = batch.next();
      work.start_ns = record.begin_ns;
      work.end_ns = record.end_ns;
      work.correlation = record.correlation;
      work.queue = record.queue;
      work.has = OTEL_GPU_HAS_QUEUE;
      recorder->devices().place(work, record.node);
      if (record.operation == kCopy) {
        translate_transfer(record, work);
      } else if (record.kind == kKernel || record.kind == kGraphKernel) {
        work.name = record.kernel_name;
      }
    }
  });
}

// We never stop roctracer, so this is another client ending its profile.
void on_stop() {
  const Recorder* recorder = Recorder::current();
  if (!recorder) return;
  const otel_gpu_host* host = recorder->host();
  if (++tracer->stops > 1) {
    host->warn(host,
               "hip: torch.profiler registers with roctracer only once, so its profiles after the "
               "first may hold no GPU work. Set OTEL_GPU_ENABLED=false for such a run.");
  }
  if (!tracer->collecting) return;
  tracer->cut_off = true;
  host->warn(host,
             "hip: another tool, such as torch.profiler, used roctracer, which serves one client. "
             "GPU work during its profile may be missing from the traces. Tracing resumes now.");
}

uint64_t clock() {
  uint64_t time = 0;
  tracer->get_timestamp(&time);
  return time;
}

bool Roctracer::resolve(const Library& library) {
  return library.resolve("roctracer_version_major", major_version) &&
         library.resolve("roctracer_op_string", operation_name) &&
         library.resolve("roctracer_open_pool_expl", open_pool) &&
         library.resolve("roctracer_flush_activity_expl", flush_pool) &&
         library.resolve("roctracer_enable_op_callback", enable_callback) &&
         library.resolve("roctracer_disable_op_callback", disable_callback) &&
         library.resolve("roctracer_enable_op_activity_expl", enable_records) &&
         library.resolve("roctracer_disable_op_activity", disable_records) &&
         library.resolve("roctracer_set_properties", set_properties) &&
         library.resolve("roctracer_get_timestamp", get_timestamp) &&
         library.resolve("roctracer_start", start);
}

void Roctracer::collect(Recorder& recorder, bool on) {
  // While we are off, the registrations may be another client's.
  if (!collecting.exchange(on) && !on) return;
  recorder.use(clock);
  // Calls first when switching on, so that no work is recorded without its launch.
  for (uint32_t operation = 0; operation < operations.size(); ++operation) {
    if (operations[operation].role() == Role::kUntraced) continue;
    on ? enable_callback(kHipApi, operation, on_call, nullptr)
       : disable_callback(kHipApi, operation);
  }
  for (const uint32_t operation : {kDispatch, kCopy}) {
    on ? enable_records(kHipWork, operation, pool) : disable_records(kHipWork, operation);
  }
  if (!on) return;
  ExternalProperties properties{nullptr, on_stop};
  set_properties(kExternal, &properties);
  listen_to_old_roctx();
  start();
}

}  // namespace

Backend* open_roctracer(const otel_gpu_host* host, std::string& problem) {
  // roctracer looks for HIP once, and silently traces nothing if it was not there.
  const Library runtime = Library::already_loaded(kHipLibrary);
  if (!runtime) {
    problem = "AMD's runtime was started without HIP";
    return nullptr;
  }
  Library library = Library::already_loaded(kRoctracerLibrary);
  if (!library) {
    const std::string beside = library_in(folder_of(runtime.path()), kRoctracerLibrary);
    if (beside.empty()) {
      problem = "there is no roctracer beside " + runtime.path();
      return nullptr;
    }
    library = Library::open(beside);
  }
  Roctracer* opened = new Roctracer();
  if (!opened->resolve(library) || opened->major_version() != kMajorVersion) {
    problem = library ? library.path() + " is not roctracer 4" : library.error();
    delete opened;
    return nullptr;
  }
  for (uint32_t operation = 0; operation < kOperationLimit; ++operation) {
    opened->operations.emplace_back(opened->operation_name(kHipApi, operation, 0),
                                    Tracer::kRoctracer);
  }
  tracer = opened;
  PoolProperties properties{};
  properties.buffer_size = std::clamp<size_t>(host->memory_share / 8, 64 << 10, 1 << 20);  // twice
  properties.on_records = on_records;
  if (opened->open_pool(&properties, &opened->pool) != 0) {
    problem = library.path() + " could not open a buffer";
    return nullptr;
  }
  host->describe(host, "library", library.path().c_str());
  return opened;
}

}  // namespace otel_gpu::sources::hip
