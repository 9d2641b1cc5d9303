// Gives a CPU build of PyTorch what a GPU build has: operators that launch, a device with an
// autograd thread of its own, and the records that NCCL's process group makes.
#include <ATen/record_function.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <torch/csrc/distributed/c10d/ParamCommsUtils.hpp>

#include "cupti/launch.h"
#include "pytorch/layout_check.h"

namespace {

using Integers = std::vector<int64_t>;

void launch(const std::string& kernel) {
  standin_launch(kernel.c_str(), 7, 1000);
  // torch.profiler sees no stand-in GPU, so this marks the place in its record.
  RECORD_USER_SCOPE("launched " + kernel);
}

// Makes each of PyTorch's own operators launch as it allocates its result.
struct LaunchingAllocator : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    if (on) launch("kernel_" + std::to_string(count++));
    return plain->allocate(bytes);
  }
  c10::DeleterFnPtr raw_deleter() const override { return plain->raw_deleter(); }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  c10::Allocator* plain = c10::GetCPUAllocator();
  bool on = false;
  int count = 0;
};

void launch_on_allocation(bool on) {
  static auto* allocator = new LaunchingAllocator;
  c10::SetCPUAllocator(allocator, /*priority=*/10);
  allocator->on = on;
}

// Autograd starts a thread for each device that a guard counts.
const c10::impl::DeviceGuardImplRegistrar device_guard(
    c10::DeviceType::XLA, new c10::impl::NoOpDeviceGuardImpl<c10::DeviceType::XLA>);

at::Tensor device_tensor() {
  return at::detail::make_tensor<c10::TensorImpl>(c10::DispatchKeySet(c10::DispatchKey::XLA),
                                                  caffe2::TypeMeta::Make<float>(),
                                                  c10::Device(c10::DeviceType::XLA, 0));
}

// Whatever the arguments, they reach the observer and not this.
void launch_with_any(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  launch(stack->front().toStringRef());
  stack->clear();
}

// As compiled code announces a Triton kernel.
void launch_with_keywords(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  std::unordered_map<std::string, c10::IValue> keywords;
  for (const auto& entry : stack->back().toGenericDict()) {
    keywords[entry.key().toStringRef()] = entry.value();
  }
  const std::string kernel = stack->front().toStringRef();
  stack->clear();
  RECORD_USER_SCOPE_WITH_KWARGS_ONLY("triton_kernel", &keywords);
  launch(kernel);
}

// `as_xccl` passes the sequence number bare, where NCCL and RCCL pass a tuple.
void collective(std::string name, at::Tensor in, at::Tensor out, Integers in_splits,
                Integers out_splits, int64_t size, int64_t sequence, bool as_xccl) {
  const auto record = [&](auto seq) {
    RECORD_PARAM_COMMS_DATA(seq, std::make_tuple(std::string("12"), std::string("mesh_tp")), in,
                            out, 3, std::string(name), in.numel(), out.numel(), in.scalar_type(),
                            in_splits, out_splits, 1, 2, static_cast<int>(size));
    if (name != "wait") launch("ncclDevKernel_" + name);
  };
  as_xccl ? record(sequence) : record(std::make_tuple(sequence, false));
}

}  // namespace

TORCH_LIBRARY(standin, library) {
  library.def("launch", [](std::string kernel) { launch(kernel); });
  library.def("launch_on_allocation", launch_on_allocation);
  library.def("device_tensor", device_tensor);
  library.def("collective", collective);
  library.def("layout_faults", layout_faults);
  library.def(
      "anything(str kernel, Tensor? tensor, Tensor?[] tensors, int count=0, "
      "float factor=0., bool flag=False, int[] sizes=[], float[] weights=[], Device? device=None) "
      "-> ()",
      torch::CppFunction::makeFromBoxedFunction<launch_with_any>());
  library.def("keywords(str kernel, Dict(str, Any) keywords) -> ()",
              torch::CppFunction::makeFromBoxedFunction<launch_with_keywords>());
}
