#include "sources/torch/inputs.h"

#include <array>
#include <charconv>

namespace otel_gpu::sources::torch {
namespace {

constexpr size_t kKeywordTextLimit = 256;
constexpr std::string_view kArgumentPrefix = "gpu.operator.argument.";

constexpr auto kArgumentKeys = [] {
  std::array<std::array<char, kArgumentPrefix.size() + 3>, kListLimit> keys{};
  for (size_t position = 0; position < keys.size(); ++position) {
    size_t size = 0;
    for (const char letter : kArgumentPrefix) keys[position][size++] = letter;
    if (position >= 10) keys[position][size++] = '0' + position / 10;
    keys[position][size] = '0' + position % 10;
  }
  return keys;
}();

bool holds_tensors(const Value& list) {
  const Items<Value> items = list.items();
  const auto is_tensor = [](const Value& item) { return item.is_tensor() || item.is_list(); };
  return std::any_of(items.begin(), items.begin() + std::min(items.size, kListLimit), is_tensor);
}

// As torch.profiler spells it.
std::string_view type_of(const Value& input) {
  if (input.is_tensor()) {
    return input.tensor().defined() ? dtype_names(input.tensor().dtype()).input : "";
  }
  if (input.is_scalar()) return "Scalar";
  if (!input.is_list()) return "";
  const Items<Value> items = input.items();
  return !items.size || items[0].is_scalar() ? "ScalarList"
         : items[0].is_tensor()              ? "TensorList"
                                             : "";
}

// Compilers pass a stream as a number, as its digits, or as a pointer in hexadecimal.
void add_stream(Attributes& attributes, const char* key, const Value& stream) {
  if (stream.is_integer()) attributes.add_integer(key, stream.integer);
  if (!stream.is_text()) return;
  std::string_view digits = stream.text();
  const bool hexadecimal = digits.substr(0, 2) == "0x";
  if (hexadecimal) digits.remove_prefix(2);
  int64_t number = 0;
  const auto [end, error] =
      std::from_chars(digits.begin(), digits.end(), number, hexadecimal ? 16 : 10);
  if (error == std::errc() && end == digits.end()) attributes.add_integer(key, number);
}

}  // namespace

template <size_t kCapacity>
void Json<kCapacity>::put(int64_t number) {
  const auto [end, error] =
      std::to_chars(text_ + std::min(size_, kCapacity), std::end(text_), number);
  size_ = error == std::errc() ? end - text_ : kCapacity + 1;
}

void add_argument(Attributes& attributes, const char* key, const Value& argument) {
  if (argument.is_integer()) return attributes.add_integer(key, argument.integer);
  if (argument.is_real()) return attributes.add_real(key, argument.real);
  if (argument.is_boolean()) return attributes.add_boolean(key, argument.boolean);

  const Items<Value> items = argument.items();
  if (!items.size) return;
  const size_t count = std::min(items.size, kListLimit);
  int64_t integers[kListLimit];
  double reals[kListLimit];
  bool has_real = false;
  bool all_boolean = true;
  for (size_t i = 0; i < count; ++i) {
    const Value& item = items[i];
    if (!item.is_scalar()) return;
    all_boolean &= item.is_boolean();
    has_real |= item.is_real();
    integers[i] = item.is_boolean() ? item.boolean : item.integer;
    reals[i] = item.is_real() ? item.real : integers[i];
  }
  if (has_real) return attributes.add_list(key, OTEL_GPU_REALS, reals, items.size);
  attributes.add_list(key, all_boolean ? OTEL_GPU_BOOLEANS : OTEL_GPU_INTEGERS, integers,
                      items.size);
}

void Inputs::put_shape(const Value& input, int depth) {
  if (input.is_tensor()) {
    shapes_.put_list(input.tensor().sizes(), [&](int64_t size) { shapes_.put(size); });
  } else if (input.is_list() && depth < 2 && holds_tensors(input)) {
    shapes_.put_list(input.items(), [&](const Value& item) { put_shape(item, depth + 1); });
  } else {
    shapes_.put("[]");
  }
}

void Inputs::describe(const Record& record, Attributes& attributes) {
  if (const Items<Value> inputs = record.inputs(); inputs.size) {
    const auto shape = [&](const Value& input) { put_shape(input, 0); };
    const auto type = [&](const Value& input) {
      types_.put("\"");
      types_.put(type_of(input));
      types_.put("\"");
    };
    attributes.add_text("gpu.operator.shapes",
                        shapes_.fit([&] { shapes_.put_list(inputs, shape); }));
    attributes.add_text("gpu.operator.types", types_.fit([&] { types_.put_list(inputs, type); }));
    for (size_t i = 0; i < std::min(inputs.size, kListLimit); ++i) {
      add_argument(attributes, kArgumentKeys[i].data(), inputs[i]);
    }
  }
  for (const auto& [name, argument] : record.keywords()) {
    const char* key = attributes.join("gpu.operator.keyword.", name);
    if (name == "stream") {
      add_stream(attributes, key, argument);
    } else if (argument.is_text()) {
      attributes.add_text(key, argument.text().substr(0, kKeywordTextLimit));
    } else {
      add_argument(attributes, key, argument);
    }
  }
}

}  // namespace otel_gpu::sources::torch
