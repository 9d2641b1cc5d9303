// A library that annotates its launches with NVIDIA's own NVTX headers.
#include <nvtx3/nvToolsExt.h>

#include <nvtx3/nvtx3.hpp>

#include "cupti/launch.h"

namespace {

struct Solver {
  static constexpr const char* name = "solver";
};

void launch(const char* kernel) { standin_launch(kernel, 7, 1000); }

}  // namespace

extern "C" void each_kind_of_range() {
  const nvtx3::scoped_range outer("scoped");
  nvtxRangePushA("narrow");
  nvtxRangePushW(L"wide \u00e9");
  {
    const nvtx3::registered_string_in<Solver> name("registered");
    const nvtx3::scoped_range_in<Solver> inner(name);
    nvtxMarkA("a mark");
    launch("deep");
  }
  nvtxRangePop();
  nvtxRangePop();
  nvtxRangePushA("empty");
  nvtxRangePop();
  launch("shallow");
}

// Returns whether NVTX's nesting levels came back right.
extern "C" bool unbalanced_ranges() {
  bool right = nvtxRangePop() < 0;
  nvtxRangePushA(nullptr);
  nvtxRangePop();
  for (int level = 0; level < 500; ++level) right &= nvtxRangePushA("nested") == level;
  for (int level = 499; level > 0; --level) right &= nvtxRangePop() == level;
  launch("inside");
  nvtxRangePop();
  launch("outside");
  return right;
}
