// Compiles only if our declarations agree with Intel's headers. PTI's own are in no package.
#include <level_zero/ze_api.h>
#include <xpti/xpti_data_types.h>

#include "sources/xpu/level_zero.h"
#include "sources/xpu/sycl_hook.h"

using namespace otel_gpu::sources::xpu;

#define SAME_PLACE(ours, theirs) \
  static_assert(offsetof(ZeDeviceProperties, ours) == offsetof(ze_device_properties_t, theirs))

SAME_PLACE(tag, stype);
SAME_PLACE(next, pNext);
SAME_PLACE(type, type);
SAME_PLACE(uuid, uuid);
SAME_PLACE(name, name);
static_assert(sizeof(ZeDeviceProperties) == sizeof(ze_device_properties_t));
static_assert(kZeDevicePropertiesTag == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
static_assert(kZeGpu == ZE_INIT_FLAG_GPU_ONLY && kZeGpu == ZE_DEVICE_TYPE_GPU);
static_assert(kZeNotReady == ZE_RESULT_NOT_READY);
static_assert(kXptiQueueCreated == xpti::trace_queue_create);
