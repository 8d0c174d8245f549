// Reads the JSON files that Tutti writes, which people may since have edited. An error gives only the fault:
// the caller says which file has it.
#pragma once

#include <fmt/ranges.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "tutti/detail/core/error.hpp"
#include "tutti/detail/text/spelling.hpp"

namespace tutti {

struct DocumentKind {
  const char* format;
  const char* version_field;
  int version;
  const char* writer;
};

inline std::ifstream opened(const std::string& path) {
  std::ifstream file(path);
  if (file) file.peek();  // a directory opens, and fails only here
  if (!file) throw std::system_error(errno, std::generic_category());
  return file;
}

// The exception's text without nlohmann/json's tag, such as "[json.exception.type_error.302] ".
inline std::string_view fault_in(const nlohmann::json::exception& error) {
  const std::string_view text = error.what();
  return text.substr(text.find(' ') + 1);
}

// Throws if the object has a key that is not among the names, and offers the likely right one.
inline void refuse_unknown_keys(const nlohmann::json& object, std::span<const std::string_view> names,
                                std::string_view owner) {
  if (!object.is_object()) fail(tuttiInvalidArgument, "{} must be an object, in braces", owner);
  for (const auto& [key, value] : object.items()) {
    if (std::ranges::find(names, key) != names.end()) continue;
    if (const std::optional<std::string_view> meant = likely_meant(key, names))
      fail(tuttiInvalidArgument, R"({} has the unknown key "{}". Write "{}")", owner, key, *meant);
    fail(tuttiInvalidArgument,
         R"({} has the unknown key "{}". Its keys are {}; a note can go in a // comment)", owner, key,
         fmt::format("{}", fmt::join(names, ", ")));
  }
}

template <typename Value = nlohmann::json>
Value field(const nlohmann::json& object, const char* name) try {
  if (!object.contains(name)) fail(tuttiInvalidArgument, "\"{}\" is missing", name);
  return object[name].get<Value>();
} catch (const nlohmann::json::exception& error) {
  fail(tuttiInvalidArgument, "\"{}\": {}", name, fault_in(error));
}

inline nlohmann::json document_in(std::istream& text, const DocumentKind& kind) try {
  if (text.peek() == EOF) fail(tuttiInvalidArgument, "it is empty");
  nlohmann::json document = nlohmann::json::parse(text, nullptr, true, /*ignore_comments=*/true);
  for (const std::string_view name : {"format", kind.version_field}) {
    if (!document.is_object() || document.contains(name)) continue;
    for (const auto& [key, value] : document.items()) {
      if (likely_meant(key, {&name, 1}))
        fail(tuttiInvalidArgument, R"(it has the unknown key "{}". Write "{}")", key, name);
    }
  }
  if (!document.contains("format") || document["format"] != kind.format)
    fail(tuttiInvalidArgument, "`{}` did not write it", kind.writer);
  if (const int version = field<int>(document, kind.version_field); version != kind.version)
    fail(tuttiInvalidArgument, "its {} is {}, which needs a newer Tutti", kind.version_field, version);
  return document;
} catch (const nlohmann::json::exception& error) {
  fail(tuttiInvalidArgument, "it is not JSON in UTF-8, as `{}` writes: {}", kind.writer, fault_in(error));
}

}  // namespace tutti
