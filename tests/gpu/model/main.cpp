// The command line of scripts/gpu-model, and its lines of output.
#include <CLI/CLI.hpp>
#include <cstdio>

#include "bench/parse.hpp"
#include "tests/gpu/model/job.hpp"
#include "tutti/detail/text/names.hpp"
#include "tutti/detail/text/parse.hpp"

namespace tutti::gpu_model {
namespace {

constexpr int kMostRanks = 16;

struct CommandLine {
  std::string sass;
  std::string collectives = "all_reduce";
  int ranks = 8;
  std::string types = "float32";
  std::string operators = "sum";
  std::string bytes;
  std::string least_bytes = "1K";
  std::string most_bytes;
  std::string algorithm;
  int blocks = 0;
  int offset = 0;
  bool in_place = false;
  int warmup = 0;
  std::string latencies = "central";
  std::string overrides;
  std::optional<std::string> trace;
};

void declare_options(CLI::App& app, CommandLine& line) {
  app.option_defaults()->always_capture_default();
  app.add_option("COLLECTIVE", line.collectives,
                 "A list of the collectives of tutti bench, their uneven forms such as all_gather_v, "
                 "sendrecv and all_to_all_by_sends, or all");
  app.add_option("-n,--ranks", line.ranks, "Ranks, each on its own GPU")->check(CLI::Range(1, kMostRanks));
  app.add_option("-d,--datatype", line.types, "A list of types, or all");
  app.add_option("-o,--op", line.operators, "A list of operators, or all");
  CLI::Option* bytes =
      app.add_option("--bytes", line.bytes, "A list of sizes of the larger buffer, as in nccl-tests");
  app.add_option("-b,--minbytes", line.least_bytes, "The first of a range of sizes that double")
      ->excludes(bytes);
  app.add_option("-e,--maxbytes", line.most_bytes, "The end of that range")->excludes(bytes);
  app.add_option("--algo", line.algorithm, "As in TUTTI_ALGO");
  app.add_option("--blocks", line.blocks, "The most blocks for a rank (maxCTAs)")
      ->check(CLI::Range(1, kMultiprocessors))
      ->default_str("");
  app.add_option("--offset", line.offset, "Misaligns the buffers by this many elements")
      ->check(CLI::Range(0, 4096));
  app.add_flag("--in-place", line.in_place, "Collectives use one buffer for input and output");
  app.add_option("--warmup", line.warmup, "Calls to make back to back before the timed one")
      ->check(CLI::Range(0, 1000));
  app.add_option("--latencies", line.latencies, "zero, low, central or high");
  app.add_option("--set", line.overrides, "Changes constants, such as " + describe(Timing()))->join(',');
  app.add_option_function<std::string>(
         "--trace", [&line](const std::string& warp) { line.trace = warp; },
         "Prints the instructions of the warp RANK,BLOCK,WARP [0,0,0]")
      ->expected(0, 1);
  app.add_option("--sass", line.sass, "The output of nvdisasm -hex; the script passes the build's")
      ->required()
      ->take_last();
}

std::vector<std::size_t> sizes_in(const CommandLine& line) {
  std::vector<std::size_t> sizes;
  for (const std::string_view item : list_items(line.bytes))
    sizes.push_back(bench::parse_size("--bytes", item));
  if (!sizes.empty()) return sizes;
  const std::size_t least = std::max<std::size_t>(bench::parse_size("--minbytes", line.least_bytes), 1);
  const std::size_t most = line.most_bytes.empty() ? least : bench::parse_size("--maxbytes", line.most_bytes);
  if (most < least) fail(tuttiInvalidArgument, "--maxbytes is less than --minbytes");
  for (std::size_t size = least; size <= most; size *= 2) sizes.push_back(size);
  return sizes;
}

std::optional<WarpName> traced_warp(const CommandLine& line) {
  if (!line.trace) return std::nullopt;
  std::vector<std::string_view> items = list_items(*line.trace);
  if (items.size() > 3) fail(tuttiInvalidArgument, "--trace takes RANK,BLOCK,WARP");
  items.resize(3, "0");
  return WarpName{bench::parse_whole("--trace", items[0], 0, line.ranks - 1),
                  bench::parse_whole("--trace", items[1], 0, kMultiprocessors - 1),
                  bench::parse_whole("--trace", items[2], 0, 31)};
}

std::vector<std::pair<Exchange, Kind>> exchanges_in(std::string_view list) {
  std::vector<std::pair<Exchange, Kind>> exchanges;
  for (const std::string_view item : list_items(list)) {
    const std::string name = plain(item);
    if (is_one_of(name, {"allgatherv", "reducescatterv", "alltoallv"})) {
      exchanges.emplace_back(Exchange::uneven_collective,
                             bench::parse_collectives(name.substr(0, name.size() - 1)).front());
      continue;
    }
    if (name != "sendrecv" && name != "alltoallbysends")
      for (const Kind kind : bench::parse_collectives(item))
        exchanges.emplace_back(Exchange::collective, kind);
    if (name == "all" || name == "sendrecv") exchanges.emplace_back(Exchange::sendrecv, Kind::broadcast);
    if (name == "all" || name == "alltoallbysends")
      exchanges.emplace_back(Exchange::all_to_all_by_sends, Kind::all_to_all);
  }
  if (exchanges.empty()) fail(tuttiInvalidArgument, "the list of collectives is empty");
  return exchanges;
}

// A size is rounded down to whole elements for each rank, but to no fewer than one.
std::vector<Case> cases_in(const CommandLine& line) {
  const std::vector<Operator> operators = bench::parse_operators("--op", line.operators);
  std::vector<Case> cases;
  for (const auto& [exchange, kind] : exchanges_in(line.collectives)) {
    const bool in_place = line.in_place && exchange == Exchange::collective;
    for (const DataType type : bench::parse_types("--datatype", line.types)) {
      const std::size_t unit = size_of(type) * bench::blocks_of(kind, line.ranks);
      for (const Operator op : reduces(kind) ? operators : std::vector{Operator::sum}) {
        for (const std::size_t size : sizes_in(line)) {
          const Call call{
              .count = std::max<std::size_t>(size / unit, 1), .kind = kind, .type = type, .op = op};
          cases.push_back({exchange, {.call = call, .ranks = line.ranks, .in_place = in_place}, line.offset});
        }
      }
    }
  }
  return cases;
}

std::string title_of(const Case& wanted) {
  const Call& call = wanted.cell.call;
  std::string name(name_of(call.kind));
  if (wanted.exchange == Exchange::uneven_collective) name += "_v";
  if (wanted.exchange == Exchange::sendrecv) name = "sendrecv";
  if (wanted.exchange == Exchange::all_to_all_by_sends) name = "all_to_all_by_sends";
  return fmt::format("{:14} {:8} {:4} {:>6}", name, name_of(call.type),
                     reduces(call.kind) ? name_of(call.op) : "-", bench::size_text(wanted.cell.bytes()));
}

Outcome run_checked(Job& job, const Case& wanted, const Conditions& conditions) {
  Outcome outcome = job.run(wanted, conditions);
  if (outcome.wrong != 0)
    fail(tuttiInternalError, "{}: wrong result in {} elements", title_of(wanted), outcome.wrong);
  return outcome;
}

void run_cases(const CommandLine& line) {
  const std::vector<Case> cases = cases_in(line);
  const Conditions conditions{.timing = timing_for(line.latencies, line.overrides),
                              .traced = traced_warp(line),
                              .follows_at_once = line.warmup > 0};
  const Program program = read_program(line.sass);
  Job job(program, line.ranks, line.algorithm, line.blocks > 0 ? std::optional(line.blocks) : std::nullopt);
  fmt::print("# {} ranks; time inside the kernel, and bus bandwidth; {}\n", line.ranks,
             describe(conditions.timing));
  for (const Case& wanted : cases) {
    for (int call = 0; call < line.warmup; ++call)
      run_checked(job, wanted, {.timing = conditions.timing, .follows_at_once = call > 0});
    const Outcome outcome = run_checked(job, wanted, conditions);
    const double bus_bytes =
        static_cast<double>(wanted.cell.bytes()) * bench::bus_factor(wanted.cell.call.kind, line.ranks);
    fmt::print("{}  {:10} {:3} blocks {:9.2f} us {:7.2f} GB/s  modelled\n", title_of(wanted),
               outcome.algorithm, outcome.blocks, outcome.microseconds,
               outcome.microseconds > 0 ? bus_bytes / outcome.microseconds / 1e3 : 0);
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace tutti::gpu_model

int main(int argc, char** argv) try {
  CLI::App app("Times the kernel's sm_90 machine code in a model of H100s on NVLink, and checks its results.",
               "scripts/gpu-model");
  tutti::gpu_model::CommandLine line;
  tutti::gpu_model::declare_options(app, line);
  CLI11_PARSE(app, argc, argv);
  tutti::gpu_model::run_cases(line);
  return 0;
} catch (const std::exception& error) {
  std::fflush(stdout);
  std::fprintf(stderr, "gpu-model: %s\n", error.what());
  std::_Exit(1);  // the communicators are still alive, and their threads with them
}
