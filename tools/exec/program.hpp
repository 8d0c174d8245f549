// What a program's file shows of whether a preload reaches it.
#pragma once

#include <cstdint>
#include <string>

namespace tutti::tools {

enum class Linking : std::uint8_t {
  dynamic,      // also a script, or a file that cannot be read
  no_loader,    // wholly static, so only the programs that it starts get the preload
  static_nccl,  // it has NCCL's code in it
  changes_user  // set-user-ID or set-group-ID, so the loader drops the preload
};

// `command` is looked up as execvp does.
Linking linking_of(const std::string& command);

}  // namespace tutti::tools
