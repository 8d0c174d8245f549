#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace tutti::bench {

// A file for a run's results. What it holds is left alone until it is written.
class OutputFile {
 public:
  // Throws, naming `option`, if writing would fail. "-" is standard output.
  OutputFile(std::string_view option, const std::string& path);

  [[nodiscard]] bool is_stdout() const { return path_ == "-"; }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  // A regular file is replaced whole or not at all.
  void write(std::string_view text) const;
  // Adds to the file at once, so that the text survives however the run ends.
  void append(std::string_view text) const;

 private:
  std::string action_;
  std::filesystem::path path_;
  bool replace_ = false;  // devices and pipes are written directly
};

}  // namespace tutti::bench
