// What must hold of any output, judged by parsers that share nothing with ours.
#pragma once

#include <nlohmann/json.hpp>
#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "require.h"

namespace fuzz {

// Throws, which ends the run, unless the text is UTF-8.
inline std::string checked_text(std::string text) {
  (void)nlohmann::json(text).dump();
  return text;
}

// Chrome events, each with a comma before it.
inline nlohmann::json parse_events(std::string_view bytes) {
  return nlohmann::json::parse("[0" + std::string(bytes) + "]");
}

// An OTLP AnyValue.
inline nlohmann::json parse_value(protozero::pbf_reader value) {
  REQUIRE(value.next());
  switch (value.tag()) {
    case 1:
      return checked_text(value.get_string());
    case 2:
      return value.get_bool();
    case 3:
      return value.get_int64();
    case 4:
      return value.get_double();
  }
  REQUIRE(value.tag() == 5);
  nlohmann::json items = nlohmann::json::array();
  for (auto array = value.get_message(); array.next(1);) {
    items.push_back(parse_value(array.get_message()));
  }
  return items;
}

struct DecodedSpan {
  std::string name;
  uint64_t start = 0, end = 0;
  std::vector<std::pair<std::string, nlohmann::json>> attributes;
  size_t links = 0;
};

// The `spans` of an OTLP ScopeSpans.
inline std::vector<DecodedSpan> parse_spans(std::string_view bytes) {
  std::vector<DecodedSpan> spans;
  for (protozero::pbf_reader scope(bytes.data(), bytes.size()); scope.next();) {
    REQUIRE(scope.tag() == 2);
    DecodedSpan& span = spans.emplace_back();
    for (auto field = scope.get_message(); field.next();) {
      if (field.tag() == 5) {
        span.name = checked_text(field.get_string());
      } else if (field.tag() == 7) {
        span.start = field.get_fixed64();
      } else if (field.tag() == 8) {
        span.end = field.get_fixed64();
      } else if (field.tag() == 9) {
        auto pair = field.get_message();
        REQUIRE(pair.next(1));
        const std::string key = checked_text(pair.get_string());
        REQUIRE(pair.next(2));
        span.attributes.emplace_back(key, parse_value(pair.get_message()));
      } else {
        span.links += field.tag() == 13;
        field.skip();
      }
    }
  }
  return spans;
}

}  // namespace fuzz
