// `tutti exec`: becomes another program, with Tutti in place of NCCL.
#include <unistd.h>

#include <fstream>

#include "tools/commands.hpp"
#include "tools/exec/preload.hpp"
#include "tools/exec/program.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti::tools {
namespace {

// The program's arguments must not pass through the option parser, which splits and drops some.
std::vector<std::string> last_arguments(std::size_t count) {
  std::vector<std::string> words;
  std::ifstream line("/proc/self/cmdline");
  for (std::string word; std::getline(line, word, '\0');) words.push_back(word);
  if (words.size() < count) fail(tuttiSystemError, "cannot read /proc/self/cmdline.");
  return {words.end() - static_cast<std::ptrdiff_t>(count), words.end()};
}

[[noreturn]] void become(std::vector<std::string> command, bool keeps_gloo) {
  const DropIn library = find_drop_in();
  const Linking linking = linking_of(command.front());
  if (linking == Linking::static_nccl) {
    fail(tuttiInvalidUsage,
         "{} has NCCL linked statically, so it would not run on Tutti. Link it with -lnccl in place of "
         "-lnccl_static.",
         command.front());
  }
  if (linking == Linking::changes_user) {
    fail(tuttiInvalidUsage,
         "{0} runs as another user or group, so the system would drop the preload. Put tutti exec inside it: "
         "{0} tutti exec -- PROGRAM",
         command.front());
  }
  const char* existing = std::getenv("LD_PRELOAD");
  checked(setenv("LD_PRELOAD", preload_with(library.path, existing ? existing : "").c_str(), 1),
          "set LD_PRELOAD");
  checked(setenv("TUTTI_REPLACE_GLOO", keeps_gloo ? "0" : "1", keeps_gloo ? 1 : 0), "set TUTTI_REPLACE_GLOO");
  const std::string reach =
      linking == Linking::no_loader
          ? fmt::format(" in the programs that {0} starts, but not in {0}, which is linked statically",
                        command.front())
          : "";
  fmt::print(stderr, "tutti: using {} as NCCL {}.{}.{}{}\n", library.path.native(),
             library.nccl_version / 10000, library.nccl_version / 100 % 100, library.nccl_version % 100,
             reach);

  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(arguments.front(), arguments.data());
  const int error = errno;
  fmt::print(stderr, "tutti: cannot run {}: {}\n", command.front(), std::generic_category().message(error));
  std::exit(error == ENOENT ? 127 : 126);  // as a shell does
}

}  // namespace

void add_exec(CLI::App& app) {
  CLI::App& command = *app.add_subcommand("exec", "Run an unmodified NCCL or PyTorch program on Tutti");
  command.add_option("PROGRAM", "The program and its arguments, as in: tutti exec -- torchrun train.py")
      ->required();
  command.add_flag("--keep-gloo")->description("Leave PyTorch's Gloo groups on Gloo");
  command.preparse_callback([](std::size_t count) {
    std::vector<std::string> words = last_arguments(count);
    const bool keeps_gloo = !words.empty() && words.front() == "--keep-gloo";
    if (keeps_gloo) words.erase(words.begin());
    if (!words.empty() && words.front() == "--") {
      words.erase(words.begin());
    } else if (!words.empty() && words.front().starts_with('-')) {
      if (words.front() == "-h" || words.front() == "--help") return;
      fail(tuttiInvalidArgument, "exec has no option {}. Write: tutti exec -- PROGRAM [ARGUMENT...]",
           words.front());
    }
    if (words.empty())
      fail(tuttiInvalidArgument, "exec needs a program. Write: tutti exec -- PROGRAM [ARGUMENT...]");
    become(std::move(words), keeps_gloo);
  });
}

}  // namespace tutti::tools
