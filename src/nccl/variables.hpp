// NCCL's settings, from wherever NCCL looks for them.
#pragma once

#include <istream>
#include <map>
#include <optional>
#include <string>

namespace tutti::nccl {

class Variables {
 public:
  // Reads the environment, then NCCL_CONF_FILE or else ~/.nccl.conf, then /etc/nccl.conf. The first to set
  // one wins. TUTTI_ variables come only from the environment.
  static Variables of_process();

  // Takes the NCCL_NAME=value lines that set something new.
  void read(std::istream& file);
  void add(std::string_view assignment);

  // The variable's value, or empty if it is not set.
  [[nodiscard]] std::string_view text(std::string_view name) const;
  // These two throw for a bad value.
  [[nodiscard]] std::optional<int> number(std::string_view name) const;
  [[nodiscard]] std::optional<bool> is_on(std::string_view name) const;

 private:
  std::map<std::string, std::string, std::less<>> values_;
};

}  // namespace tutti::nccl
