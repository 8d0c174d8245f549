// Each handle of the C API starts with a magic number, so that another library's pointer is refused unread.
#pragma once

#include <cstdint>
#include <cstring>

namespace tutti {

inline constexpr std::uint64_t kCommMagic = 0x6d6f436974747554;     // "TuttiCom"
inline constexpr std::uint64_t kRequestMagic = 0x7165526974747554;  // "TuttiReq"

// True if the handle starts with `magic`. It is safe for NULL, and for a small integer passed as a handle.
inline bool has_magic(const void* handle, std::uint64_t magic) {
  constexpr std::uintptr_t kFirstPage = 4096;
  return reinterpret_cast<std::uintptr_t>(handle) >= kFirstPage &&
         std::memcmp(handle, &magic, sizeof magic) == 0;
}

}  // namespace tutti
