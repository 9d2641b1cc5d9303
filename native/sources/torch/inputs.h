// An operator's shapes, dtypes and scalar arguments, as attributes.
#pragma once

#include "sources/common/attributes.h"
#include "sources/torch/abi.h"

namespace otel_gpu::sources::torch {

// JSON text in a fixed space.
template <size_t kCapacity>
class Json {
 public:
  Json() {}  // leaves the storage uninitialised

  // Inlined, a literal's copy is one store.
  __attribute__((always_inline)) void put(std::string_view text) {
    if (size_ + text.size() <= kCapacity) std::memcpy(text_ + size_, text.data(), text.size());
    size_ += text.size();
  }

  void put(int64_t number);

  // Calls `write`, and again with shorter lists for as long as the text is too long.
  template <typename Write>
  std::string_view fit(Write write) {
    for (limit_ = kListLimit; limit_; limit_ /= 3) {
      size_ = 0;
      write();
      if (size_ <= kCapacity) return {text_, size_};
    }
    return {};
  }

  // A long list ends with an item that gives its true length.
  template <typename Item, typename PutItem>
  void put_list(Items<Item> items, PutItem put_item) {
    put("[");
    for (size_t i = 0; i < std::min(items.size, limit_); ++i) {
      if (i) put(",");
      put_item(items[i]);
    }
    if (items.size > limit_) {
      put(",\"... ");
      put(items.size);
      put(" in all\"");
    }
    put("]");
  }

 private:
  char text_[kCapacity];
  size_t size_;
  size_t limit_;
};

// Holds the text that the attributes point to.
class Inputs {
 public:
  Inputs() {}
  void describe(const Record& record, Attributes& attributes);

 private:
  void put_shape(const Value& input, int depth);

  Json<2048> shapes_;
  Json<1024> types_;
};

// Scalars and lists of scalars only; anything else is left out.
void add_argument(Attributes& attributes, const char* key, const Value& argument);

}  // namespace otel_gpu::sources::torch
