// What the sources that see collectives share.
#pragma once

namespace otel_gpu::sources::collective {

constexpr char kName[] = "gpu.collective.name";
constexpr char kDtype[] = "gpu.collective.dtype";
constexpr char kInElements[] = "gpu.collective.in_elements";
constexpr char kOutElements[] = "gpu.collective.out_elements";
constexpr char kInSplits[] = "gpu.collective.in_splits";
constexpr char kOutSplits[] = "gpu.collective.out_splits";
constexpr char kGroupName[] = "gpu.collective.group.name";
constexpr char kGroupDescription[] = "gpu.collective.group.description";
constexpr char kGroupSize[] = "gpu.collective.group.size";
constexpr char kGroupRanks[] = "gpu.collective.group.ranks";
constexpr char kRankStart[] = "gpu.collective.group.rank_start";
constexpr char kRankStride[] = "gpu.collective.group.rank_stride";
constexpr char kRank[] = "gpu.collective.rank";
constexpr char kPeer[] = "gpu.collective.peer";
constexpr char kSequence[] = "gpu.collective.sequence";
constexpr char kCalls[] = "gpu.collective.calls";

// How many collectives a framework has open on this thread. The library beneath the framework then
// stays quiet, so that each collective is one span.
inline thread_local int open_in_framework = 0;

}  // namespace otel_gpu::sources::collective
