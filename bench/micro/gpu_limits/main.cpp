// The command line of gpu_limits.
#include <cstdio>
#include <span>

#include "bench/launch.hpp"
#include "bench/micro/gpu_limits/parts.hpp"
#include "bench/parse.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti::bench {
namespace {

constexpr const char* kUsage =
    "Usage: gpu_limits [targets | processes | constants] [SIZE [RUNS]]\n"
    "       gpu_limits sweep FILE [NAME=LIST]...\n"
    "  targets    all-reduce in one process on GPU 0, against the speed and memory targets\n"
    "  processes  all-reduce between processes on GPU 0. With no name, these two run\n"
    "  constants  the latencies and rates that scripts/gpu-model --set takes\n"
    "  sweep      times and checks every combination of the lists, and appends a line for each to FILE.\n"
    "             NAME is ranks, collective, type, algo, bytes, or a parameter of TUTTI_GPU_TUNING\n"
    "SIZE is the largest buffer (256M), and each figure is the median of RUNS (9).\n";

Scale scale_in(std::span<char*> words) {
  Scale scale;
  if (words.size() > 2) fail(tuttiInvalidArgument, "\"{}\" is one word too many. See --help.", words[2]);
  if (!words.empty()) scale.bytes = parse_size("SIZE", words[0]);
  if (words.size() > 1) scale.runs = parse_whole("RUNS", words[1], 1, 1000);
  if (scale.bytes < (1 << 20)) fail(tuttiInvalidArgument, "SIZE must be at least 1M");
  return scale;
}

void run_part(std::span<char*> words) {
  const std::string_view part = words.empty() ? "" : words.front();
  if (part == "-h" || part == "--help") return fmt::print("{}", kUsage);
  if (part == "targets") return print_targets(scale_in(words.subspan(1)));
  if (part == "processes") return print_between_processes(scale_in(words.subspan(1)));
  if (part == "constants") return print_constants(scale_in(words.subspan(1)));
  if (part == "sweep") {
    if (words.size() < 2 || std::string_view(words[1]).find('=') != std::string_view::npos)
      fail(tuttiInvalidArgument, "sweep needs a FILE before its lists. See --help.");
    return sweep(words[1], {words.begin() + 2, words.end()});
  }
  const Scale scale = scale_in(words);
  // A process that has used CUDA cannot fork one that does.
  fork_and_wait(1, [&](int) { print_targets(scale); });
  print_between_processes(scale);
}

}  // namespace
}  // namespace tutti::bench

int main(int argc, char** argv) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  tutti::bench::run_part({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "gpu_limits: %s\n", failure.what());
  return 1;
}
