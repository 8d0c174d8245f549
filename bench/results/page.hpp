#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace tutti::bench {

// Puts data into one of the pages in pages/. No `<` is left in it, so no text can end its script element.
inline std::string page_with(std::string_view page, const nlohmann::json& data) {
  constexpr std::string_view kMark = "{{data}}";
  const std::size_t mark = page.find(kMark);
  std::string text(page.substr(0, mark));
  for (const char letter : data.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)) {
    if (letter == '<') {
      text += "\\u003c";
    } else {
      text += letter;
    }
  }
  return text.append(page.substr(mark + kMark.size()));
}

}  // namespace tutti::bench
