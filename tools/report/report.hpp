// The options of `tutti report`, as they were typed. An empty string is an option that was not given.
#pragma once

#include <string>
#include <vector>

namespace tutti::tools {

struct ReportRequest {
  std::vector<std::string> files;
  std::string html;
  std::string csv;
};
void report(const ReportRequest& request);

}  // namespace tutti::tools
