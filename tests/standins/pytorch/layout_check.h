// Holds the observer's declarations against PyTorch's headers. Needs -fno-access-control.
#pragma once

#include <ATen/record_function.h>
#include <torch/version.h>

#include <torch/csrc/distributed/c10d/ParamCommsUtils.hpp>

#include "sources/torch/abi.h"

template <typename Info>
size_t sequence_offset() {
  if constexpr (requires(Info info) { info.sequenceNumber_; }) {
    return offsetof(Info, sequenceNumber_);
  }
  return 0;
}

// The comparisons that fail.
inline std::vector<std::string> layout_faults() {
  using namespace otel_gpu::sources::torch;
  using Real = at::RecordFunction;
  using RealCallback = at::RecordFunctionCallback;
  using Impl = c10::TensorImpl;
  using Info = ::torch::ParamCommsDebugInfo;
  using Tag = c10::IValue::Tag;
  const Layout layout = layout_of(TORCH_VERSION_MINOR);
  const size_t shape = layout.tensor_shape;
  std::vector<std::string> faults;
#define SAME(ours, theirs) \
  if (static_cast<size_t>(ours) != static_cast<size_t>(theirs)) faults.push_back(#ours)

  SAME(record::kThread, offsetof(Real, step_callbacks_.thread_id_));
  SAME(record::kScope, offsetof(Real, step_callbacks_.scope_));
  SAME(record::kSequence, offsetof(Real, sequence_nr_));
  SAME(record::kInputs, offsetof(Real, inputs_));
  SAME(record::kKeywords, offsetof(Real, kwinputs_));
  SAME(record::kForwardThread, offsetof(Real, fwd_thread_id_));
  SAME(record::kIsAsync, offsetof(Real, is_async_));
  SAME(record::kDebugHandle, offsetof(Real, debug_handle_));
  SAME(record::kIsComms, offsetof(Real, is_nccl_meta_));
  SAME(record::kSize, sizeof(Real));

  SAME(kFunction, at::RecordScope::FUNCTION);
  SAME(kBackward, at::RecordScope::BACKWARD_FUNCTION);
  SAME(kScriptFunction, at::RecordScope::TORCHSCRIPT_FUNCTION);
  SAME(kUserScope, at::RecordScope::USER_SCOPE);
  SAME(kScopeCount, at::RecordScope::NUM_SCOPES);
  SAME(sizeof(Callback), sizeof(RealCallback));
  SAME(offsetof(Callback, sampling), offsetof(RealCallback, sampling_prob_));
  SAME(offsetof(Callback, scopes), offsetof(RealCallback, scopes_));
  SAME(offsetof(Callback, needs_inputs), offsetof(RealCallback, needs_inputs_));

  SAME(shape + tensor::kRank, offsetof(Impl, sizes_and_strides_.size_));
  SAME(shape + tensor::kSizes, offsetof(Impl, sizes_and_strides_.inlineStorage_));
  SAME(shape + tensor::kElements, offsetof(Impl, numel_));
  SAME(shape + tensor::kDtype, offsetof(Impl, data_type_));
  SAME(shape + tensor::kDeviceType, offsetof(Impl, device_opt_));
  SAME(tensor::kHasDevice - tensor::kDeviceType, sizeof(c10::Device));
  SAME(tensor::kMeta, c10::DeviceType::Meta);
  SAME(tensor::kInlineRank, C10_SIZES_AND_STRIDES_MAX_INLINE_SIZE);
  alignas(Impl) static uint8_t blank[sizeof(Impl)];
  reinterpret_cast<Impl*>(blank)->sizes_strides_policy_ =
      static_cast<uint8_t>(Impl::SizesStridesPolicy::CustomSizes);
  SAME(tensor::kCustomSizes, blank[shape + tensor::kPolicy]);

  SAME(sizeof(Value), sizeof(c10::IValue));
  SAME(offsetof(Value, tag), offsetof(c10::IValue, tag));
  SAME(value::kTensor, Tag::Tensor);
  SAME(value::kDouble, Tag::Double);
  SAME(value::kInt, Tag::Int);
  SAME(layout.tag_bool, Tag::Bool);
  SAME(layout.tag_bool + value::kTupleAfterBool, Tag::Tuple);
  SAME(layout.tag_bool + value::kStringAfterBool, Tag::String);
  SAME(layout.tag_bool + value::kListAfterBool, Tag::GenericList);
  SAME(layout.tag_bool + value::kObjectAfterBool, Tag::Object);
  SAME(layout.tag_bool + value::kCapsuleAfterBool, Tag::Capsule);
  SAME(value::kContents, offsetof(c10::detail::ListImpl, list));
  SAME(value::kContents, offsetof(c10::ivalue::ConstantString, str_));
  SAME(value::kContents, offsetof(c10::ivalue::Tuple, elements_.inlineSize_));
  SAME(value::kContents + 8, offsetof(c10::ivalue::Tuple, elements_.elementsInline_));
  SAME(value::kSlots, offsetof(c10::ivalue::Object, slots_));

  SAME(offsetof(CommsInfo, group_description), offsetof(Info, pgName_));
  SAME(offsetof(CommsInfo, rank), offsetof(Info, rank_));
  SAME(offsetof(CommsInfo, group_size), offsetof(Info, worldSize_));
  SAME(offsetof(CommsInfo, name), offsetof(Info, collectiveName_));
  SAME(offsetof(CommsInfo, in_elements), offsetof(Info, inMessageNelems_));
  SAME(offsetof(CommsInfo, out_elements), offsetof(Info, outMessageNelems_));
  SAME(offsetof(CommsInfo, dtype), offsetof(Info, dType_));
  SAME(offsetof(CommsInfo, in_splits), offsetof(Info, inputSplitSizes_));
  SAME(offsetof(CommsInfo, out_splits), offsetof(Info, outputSplitSizes_));
  SAME(offsetof(CommsInfo, rank_start), offsetof(Info, globalRankStart_));
  SAME(offsetof(CommsInfo, rank_stride), offsetof(Info, globalRankStride_));
  SAME(offsetof(CommsInfo, ranks), offsetof(Info, groupRanks_));
  SAME(layout.comms_sequence ? offsetof(CommsInfo, sequence) : 0, sequence_offset<Info>());
  SAME(layout.kind_is_pointer ? sizeof(void*) : 1, sizeof(c10::DebugInfoKind));
  SAME(true, sizeof(c10::DebugInfoGuard) <= sizeof(DebugInfoGuard));
#undef SAME
  return faults;
}
