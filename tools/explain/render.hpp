// Renders timelines as text, as a picture or as a page.
#pragma once

#include <span>
#include <string>

#include "tools/explain/timeline.hpp"

namespace tutti::tools {

// Text for a terminal of 80 columns.
std::string render_text(const Timeline& timeline);
// An SVG picture with a frame for each round.
std::string render_svg(std::span<const Timeline> timelines);
// An HTML page that can play any of `library`, and opens on `shown`.
std::string render_html(std::span<const Timeline> shown, std::span<const Timeline> library);

// The text's width in characters, not bytes.
inline int width_of(std::string_view text) {
  int letters = 0;
  for (const char byte : text) letters += (byte & 0xC0) == 0x80 ? 0 : 1;
  return letters;
}

}  // namespace tutti::tools
