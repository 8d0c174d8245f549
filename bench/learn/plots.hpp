#pragma once

#include <string>
#include <utility>
#include <vector>

namespace tutti::bench {

// One self-contained HTML page that plots runs. Each is a name, and the text of a `tutti bench --json` file.
std::string plots_page(const std::vector<std::pair<std::string, std::string>>& named_json_texts);

}  // namespace tutti::bench
