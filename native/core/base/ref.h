// Shared ownership for objects that only the worker thread touches, so without atomics.
#pragma once

#include <cstdint>
#include <utility>

namespace otel_gpu {

struct Counted {
  uint32_t references = 0;
  void retain() { ++references; }
  template <typename T>
  static void release(T* object) {
    if (--object->references == 0) delete object;
  }
};

template <typename T>
class Ref {
 public:
  Ref() = default;
  Ref(T* object) : object_(object) {
    if (object_) object_->retain();
  }
  Ref(const Ref& other) : Ref(other.object_) {}
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_) T::release(object_);
  }

  T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  T* object_ = nullptr;
};

}  // namespace otel_gpu
