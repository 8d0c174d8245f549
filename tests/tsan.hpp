#pragma once

#ifdef __SANITIZE_THREAD__
// Copies of an exception share their text, by a count that libstdc++ keeps out of the sanitizer's sight.
extern "C" [[gnu::visibility("default"), gnu::used]] inline const char* __tsan_default_suppressions() {
  return "race:std::runtime_error::~runtime_error\nrace:exception_ptr::_M_release\n";
}
#endif
