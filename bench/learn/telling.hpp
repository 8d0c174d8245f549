// The three ways to tell stories.
#pragma once

#include <span>
#include <string>

#include "bench/learn/story.hpp"

namespace tutti::learn {

// For a terminal of 80 columns.
std::string narration_of(const Story& story);
// An SVG picture with a frame for each round.
std::string storyboard_of(std::span<const Story> stories);
// An HTML page that can play any of `library`, and opens on `shown`.
std::string player_for(std::span<const Story> shown, std::span<const Story> library);

// Letters, not bytes.
inline int width_of(std::string_view text) {
  int letters = 0;
  for (const char byte : text) letters += (byte & 0xC0) == 0x80 ? 0 : 1;
  return letters;
}

}  // namespace tutti::learn
