#include <memory>

#include "tools/commands.hpp"
#include "tools/options.hpp"
#include "tools/status/output.hpp"
#include "tutti/detail/text/parse.hpp"

namespace tutti::tools {
namespace {

struct StatusRequest {
  std::vector<std::string> words;
  bool all_ranks = false;
  bool json = false;
};

std::set<int> pids_in(const StatusRequest& request) {
  std::set<int> pids;
  for (const std::string& word : request.words) {
    // The other commands write JSON to stdout with `--json -`.
    if (request.json && word == "-") continue;
    for (const std::string_view typed : list_items(word)) {
      const std::string_view item = trimmed(typed);
      int pid = 0;
      const auto [rest, error] = std::from_chars(item.begin(), item.end(), pid);
      if (error != std::errc() || rest != item.end() || pid <= 0) {
        fail(tuttiInvalidArgument, "{:?} is not a pid. Give the pid of a rank, or none to see all.{}", item,
             request.json ? " --json takes no file: it writes to stdout." : "");
      }
      pids.insert(pid);
    }
  }
  return pids;
}

void show_status(const StatusRequest& request) {
  const FoundTables found = find_tables(pids_in(request));
  for (const std::string& note : found.skipped) std::cerr << "tutti: " << note << '\n';
  const std::vector<CommunicatorSnapshot> snapshots = take_snapshots(found.communicators);
  std::cout << (request.json ? status_json(snapshots, found.skipped)
                             : status_text(snapshots, request.all_ranks));
  checked(std::cout.flush() ? 0 : -1, "write to stdout");
}

}  // namespace

void add_status(CLI::App& app) {
  const auto request = std::make_shared<StatusRequest>();
  Options options(app, "status", "Show what the ranks of your running jobs do, and whom they wait for",
                  "Examples:\n  tutti status\n  tutti status 4711 --json");
  options.command()
      .add_option("PID", request->words, "Show only the communicators of these processes")
      ->take_all();
  options.flag("-a,--all", "Show every rank of a large communicator",
               [request] { request->all_ranks = true; });
  options.flag("--json", "Write JSON to stdout", [request] { request->json = true; });
  options.on_run([request] { show_status(*request); });
}

}  // namespace tutti::tools
