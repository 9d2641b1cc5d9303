// Reuses the memory of objects that one thread makes and frees by the million.
#pragma once

#include <cstddef>
#include <new>
#include <utility>

namespace otel_gpu {

template <typename T>
class Recycled {
 public:
#ifndef __SANITIZE_ADDRESS__
  static void* operator new(size_t size) {
    Spares& spares = spares_;
    if (!spares.first) return ::operator new(size);
    --spares.count;
    return std::exchange(spares.first, spares.first->next);
  }

  static void operator delete(void* memory) {
    Spares& spares = spares_;
    if (spares.count == kMostSpares) return ::operator delete(memory);
    ++spares.count;
    spares.first = new (memory) Spare{spares.first};
  }
#endif

 private:
  static constexpr size_t kMostSpares = 8192;

  struct Spare {
    Spare* next;
  };
  struct Spares {
    ~Spares() {
      while (first) ::operator delete(std::exchange(first, first->next));
      count = kMostSpares;
    }
    Spare* first = nullptr;
    size_t count = 0;
  };

  static inline thread_local Spares spares_;
};

}  // namespace otel_gpu
