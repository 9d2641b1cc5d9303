// Loads and plays the file that replaying/recording.py writes.
#pragma once

#include <time.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

// What a stand-in exports to tests/replay. It starts its runtime, as a program's first call would,
// then plays the file `repeat` times and returns.
extern "C" void standin_replay(const char* file, uint64_t repeat, int one_thread);

namespace standin {

// A vendor's clock. It equals the system's until a replay, follows the replay however fast or slow
// that goes, and then runs on from there. So no record is ahead of it, and none appears behind it.
class Clock {
 public:
  explicit Clock(clockid_t id) : id_(id) {}

  uint64_t now() const {
    const uint64_t real = system();  // read first, so that it precedes a replay that starts now
    const uint64_t held = held_.load(std::memory_order_acquire);
    return held ? held : real + ahead_.load();
  }
  // Returns a time that nobody has seen the clock pass.
  uint64_t hold() {
    held_ = now();
    return system() + ahead_;
  }
  void hold_at(uint64_t time) { held_.store(time, std::memory_order_release); }
  void release() {
    const uint64_t real = system();
    ahead_ = std::max(held_.load(), real) - real;
    held_ = 0;
  }

 private:
  uint64_t system() const {
    timespec time;
    clock_gettime(id_, &time);
    return time.tv_sec * 1'000'000'000ULL + time.tv_nsec;
  }

  clockid_t id_;
  std::atomic<uint64_t> held_{0};
  std::atomic<uint64_t> ahead_{0};
};

constexpr uint32_t kBeyondRealThreads = 1 << 22;

struct Call {
  uint64_t start, end, correlation;
  uint32_t name;    // for Recording::name
  uint32_t thread;  // when played, an id such as gettid gives
  uint32_t driver;  // 1 for the driver's API, 0 for the runtime's
  uint32_t code;    // whatever the vendor's module put there
  int32_t work;     // the index of an activity with its correlation id, or -1
  uint32_t padding;
};

enum Kind : uint32_t { kKernel, kMemcpy, kMemset };

struct Activity {
  uint64_t start, end, correlation, stream, bytes, graph_id, graph_node_id;
  uint32_t name;
  Kind kind;
  uint32_t device, code, grid[3], block[3], shared_memory, registers;
};

static_assert(sizeof(Call) == 48 && sizeof(Activity) == 104);

class Recording {
 public:
  // Never freed, since records that are delivered later point to its names.
  static Recording& load(const char* file) { return *new Recording(file); }

  const char* name(uint32_t index) const { return names[index].c_str(); }

  // Hands over each record at the moment it ends, with times on `clock` and fresh correlation ids
  // in each round. The first thread is the caller; with `one_thread`, all are.
  template <typename OnCall, typename OnActivity>
  void play(Clock& clock, uint64_t repeat, bool one_thread, OnCall on_call,
            OnActivity on_activity) const {
    constexpr uint64_t kGapNs = 10'000;
    const uint32_t caller = gettid();
    uint64_t origin = clock.hold() + kGapNs;
    for (uint64_t round = 0; round < repeat; ++round, origin += length_ + kGapNs) {
      const auto place = [&](auto record) {
        record.start += origin;
        record.end += origin;
        if (record.correlation) record.correlation += round * id_range_;
        clock.hold_at(record.end);
        return record;
      };
      auto activity = activities.begin();
      for (const Call& recorded : calls) {
        while (activity != activities.end() && activity->end < recorded.end) {
          on_activity(place(*activity++));
        }
        Call call = place(recorded);
        call.thread = one_thread || !call.thread ? caller : kBeyondRealThreads + call.thread;
        on_call(call);
      }
      while (activity != activities.end()) on_activity(place(*activity++));
    }
    clock.hold_at(origin);
    clock.release();
  }

  std::vector<Call> calls;
  std::vector<Activity> activities;
  std::vector<std::string> names;

 private:
  explicit Recording(const char* file) {
    std::ifstream input(file, std::ios::binary);
    uint64_t counts[3] = {};
    input.read(reinterpret_cast<char*>(counts), sizeof counts);
    calls.resize(counts[0]);
    activities.resize(counts[1]);
    names.resize(counts[2]);
    input.read(reinterpret_cast<char*>(calls.data()), calls.size() * sizeof(Call));
    input.read(reinterpret_cast<char*>(activities.data()), activities.size() * sizeof(Activity));
    for (std::string& text : names) std::getline(input, text, '\0');
    if (!input) {
      std::fprintf(stderr, "stand-in: cannot read the recording %s\n", file);
      std::abort();
    }
    uint64_t lowest = UINT64_MAX, highest = 0;
    const auto measure = [&](const auto& record) {
      length_ = std::max({length_, record.start, record.end});
      if (record.correlation) lowest = std::min(lowest, record.correlation);
      highest = std::max(highest, record.correlation);
    };
    std::for_each(calls.begin(), calls.end(), measure);
    std::for_each(activities.begin(), activities.end(), measure);
    id_range_ = highest ? highest - lowest + 1 : 0;
  }

  uint64_t length_ = 0;
  uint64_t id_range_ = 0;
};

}  // namespace standin
