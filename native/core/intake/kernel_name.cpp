#include "core/intake/kernel_name.h"

#include <cxxabi.h>

#include <algorithm>
#include <charconv>
#include <csetjmp>
#include <cstdlib>
#include <initializer_list>
#include <memory>
#include <vector>

#include "core/base/text.h"

// Only in the static C++ runtime, which builds with sanitizers do without.
extern "C" __attribute__((weak)) int __gcclibcxx_demangle_callback(
    const char* mangled, void (*write)(const char*, size_t, void*), void* target);

namespace otel_gpu {
namespace {

using Words = std::initializer_list<std::string_view>;

constexpr size_t kLongestShortName = 80;

bool starts_with(std::string_view text, std::string_view prefix) {
  return text.substr(0, prefix.size()) == prefix;
}

bool contains_any(std::string_view text, Words parts) {
  return std::any_of(parts.begin(), parts.end(),
                     [&](std::string_view part) { return text.find(part) != text.npos; });
}

bool is_one_of(std::string_view word, Words words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool in_identifier(char c) {
  return is_digit(c) || c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c & 0x80;
}

// Plain types and the plumbing that every instance of a generic kernel has in common.
bool says_nothing(std::string_view word) {
  return is_digit(word[0]) || starts_with(word, "__") || starts_with(word, "gpu_kernel_impl") ||
         contains_any(word, {"OffsetCalculator", "TensorIterator", "WithCast", "WithoutCast"}) ||
         is_one_of(word, {"void",
                          "bool",
                          "char",
                          "short",
                          "int",
                          "long",
                          "unsigned",
                          "signed",
                          "float",
                          "double",
                          "const",
                          "true",
                          "false",
                          "lambda",
                          "operator",
                          "anonymous",
                          "namespace",
                          "Half",
                          "BFloat16",
                          "complex",
                          "Array",
                          "array",
                          "tuple",
                          "ReduceOp",
                          "AUnaryFunctor",
                          "BUnaryFunctor",
                          "BinaryFunctor",
                          "func_wrapper_t",
                          "OpaqueType",
                          "Scalar",
                          "gpu_index_kernel",
                          "TensorListMetadata"});
}

// The first word in a template argument list that names something, rather than qualifying it.
std::string_view distinctive_argument(std::string_view arguments) {
  int depth = 0;
  int parentheses = 0;  // casts of enumerators and parameter lists
  for (size_t at = 0; at < arguments.size();) {
    const char c = arguments[at];
    if (!in_identifier(c)) {
      depth += (c == '<') - (c == '>');
      parentheses += (c == '(') - (c == ')');
      if (depth == 0) break;
      ++at;
      continue;
    }
    const size_t start = at;
    while (at < arguments.size() && in_identifier(arguments[at])) ++at;
    const std::string_view word = arguments.substr(start, at - start);
    if (!parentheses && !starts_with(arguments.substr(at), "::") && !says_nothing(word))
      return word;
  }
  return {};
}

// The last of the length-prefixed names that open a mangled name.
std::string_view mangled_function(std::string_view name) {
  std::string_view function;
  name.remove_prefix(std::min(name.find_first_not_of("_ZNL"), name.size()));
  for (size_t length = 0;;) {
    const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), length);
    name.remove_prefix(end - name.data());
    if (error != std::errc() || length > name.size()) return function;
    function = name.substr(0, length);
    name.remove_prefix(length);
  }
}

// A mangled name refers back to its own parts, so 250 bytes of nested templates can stand for
// 100 MB. This stops the demangler, which holds only stack memory, once it has all that is shown.
class Beginning {
 public:
  bool demangle(const std::string& name) {
    if (setjmp(full_)) return true;
    return __gcclibcxx_demangle_callback(name.c_str(), append, this) == 0;
  }
  std::string_view text() const { return {text_, size_}; }

 private:
  static void append(const char* piece, size_t size, void* target) {
    auto& self = *static_cast<Beginning*>(target);
    self.size_ += std::string_view(piece, size).copy(self.text_ + self.size_, kRoom - self.size_);
    if (self.size_ == kRoom) std::longjmp(self.full_, 1);
  }

  static constexpr size_t kRoom = kLongestText + 4;
  char text_[kRoom];
  size_t size_ = 0;
  std::jmp_buf full_;
};

std::string distinctive_part(std::string_view name) {
  if (starts_with(name, "_Z")) return std::string(mangled_function(name));
  constexpr std::string_view kUnnamed = "(anonymous namespace)::";
  size_t start = starts_with(name, "void ") ? 5 : 0;
  size_t at = start;
  while (at < name.size()) {
    const std::string_view rest = name.substr(at);
    if (starts_with(rest, kUnnamed) || starts_with(rest, "::")) {
      start = at += rest[0] == ':' ? 2 : kUnnamed.size();
    } else if (in_identifier(rest[0])) {
      ++at;
    } else {
      break;
    }
  }
  if (at < name.size() && name[at] != '<' && name[at] != '(') {
    return std::string(name);  // not C++
  }
  if (const size_t type = name.find(">::type ");
      name.substr(start, at - start) == "enable_if" && type != name.npos) {
    return distinctive_part(name.substr(type + 8));
  }
  std::string part(name.substr(start, at - start));
  if (at == name.size() || name[at] != '<') return part;
  const std::string_view argument = distinctive_argument(name.substr(at));
  if (argument.empty()) return part;
  if (is_one_of(part, {"Kernel", "Kernel2", "kernel", "device_kernel"}))
    return std::string(argument);
  return part + '<' + std::string(argument) + '>';
}

}  // namespace

std::string demangle(const std::string& symbol) {
  // In some code objects, the symbol is that of the kernel's descriptor.
  const bool descriptor = symbol.size() > 3 && symbol.compare(symbol.size() - 3, 3, ".kd") == 0;
  const std::string name = symbol.substr(0, symbol.size() - (descriptor ? 3 : 0));
  if (!starts_with(name, "_Z")) return name;
  if (__gcclibcxx_demangle_callback) {
    Beginning beginning;
    return beginning.demangle(name) ? std::string(beginning.text()) : name;
  }
  const std::unique_ptr<char, void (*)(void*)> readable(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  return readable ? readable.get() : name;
}

std::string short_kernel_name(std::string_view name) {
  const std::string part = distinctive_part(name);
  return clean_text(part.empty() ? name : part, kLongestShortName);
}

bool is_communication_kernel(std::string_view name) {
  return contains_any(name.substr(0, 100), {"ncclKernel", "ncclDevKernel", "ncclSymk", "rcclKernel",
                                            "rcclGenericKernel", "mscclKernel", "oneccl"});
}

}  // namespace otel_gpu
