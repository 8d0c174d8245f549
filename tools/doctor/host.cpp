#include "tools/doctor/host.hpp"

#include <fmt/ranges.h>
#include <sys/resource.h>

#include <filesystem>
#include <set>

#include "bench/report.hpp"
#include "src/topology/machine.hpp"
#include "transport/interfaces.hpp"
#include "transport/network.hpp"
#include "tutti/detail/text/parse.hpp"

namespace tutti::tools::doctor {
namespace {

std::string indented(std::string_view lines) {
  std::string text;
  for (const char letter : lines) (text.empty() || text.back() == '\n' ? text += "  " : text) += letter;
  return text;
}

std::string row(std::string_view name, std::string_view value) {
  return fmt::format("  {:<14} {}\n", name, value);
}

// Linux lists RDMA devices even if libibverbs is missing, or may not open them.
bool has_rdma_hardware() {
  std::error_code absent;
  return !std::filesystem::is_empty("/sys/class/infiniband", absent) && !absent;
}

// Makes a checked all-reduce between processes, and gives the transport that it took.
std::string try_transport(const bench::Machine& machine, const char* allowed, const char* memory) {
  using Name = std::array<char, 64>;
  const Mapping shared = map_shared(anonymous_memory(sizeof(Name)), 0, sizeof(Name));
  Name& used = *reinterpret_cast<Name*>(shared.get());
  bench::Request request;
  request.collectives = "all_reduce";
  request.min_bytes = request.max_bytes = "64K";
  request.algorithms = "auto";
  request.memory = memory;
  request.one_process = false;
  if (request.memory == "host") request.ranks = 2;
  request.sampling = {.seconds = 0, .warmup_calls = 0, .batches = 1, .calls_per_batch = 1, .samples = 1};
  const bench::Plan plan = bench::make_plan(request, machine, false);
  bench::launch(plan.ranks, {}, [&](const bench::Process& process) {
    setenv("TUTTI_TRANSPORT", allowed, 1);
    setenv("TUTTI_TIMEOUT", "60", 1);
    setenv("TUTTI_NET_TIMEOUT", "1", 1);
    unsetenv("TUTTI_TRACE");
    const bench::Result result = bench::Meter(plan, process).measure(plan.cells.front());
    if (result.wrong != 0) fail(tuttiSystemError, "{} elements came out wrong.", result.wrong);
    if (process.index == 0) result.transport.copy(used.data(), used.size() - 1);
  });
  return used.data();
}

// The library's error, without the words that come of forcing one transport.
std::string reason_in(std::string_view error, std::string_view transport) {
  const std::size_t at = error.rfind(fmt::format(" {}: ", transport));
  return std::string(at == std::string_view::npos ? error : error.substr(at + transport.size() + 3));
}

class Examination {
 public:
  explicit Examination(int ranks) : ranks_(ranks) {
    found_.report = fmt::format("Tutti {} on {} ({})\n", bench::version(), machine_.host, machine_.system);
    describe_hardware();
    if (check_settings()) try_transports();
    check_limits();
    found_.summary =
        fmt::format("{}, with {} GPUs and the transports {}", machine_.host, machine_.gpus.size(),
                    working_.empty() ? "none" : fmt::format("{}", fmt::join(working_, ", ")));
    if (!found_.problems.empty()) found_.report += '\n';
  }

  HostFindings take() { return std::move(found_); }

 private:
  void describe_hardware() {
    const auto& hardware = topology::Machine::here(topology::Machine::Detail::devices);
    found_.report += "\nTopology\n" + indented(machine_.processor + '\n' + hardware.describe());
    for (std::size_t gpu = 0; gpu < machine_.gpus.size(); ++gpu) {
      found_.report += fmt::format("  CUDA device {}: {}, {} MiB\n", gpu, machine_.gpus[gpu].name,
                                   machine_.gpus[gpu].bytes >> 20);
    }
    found_.report += "\nAddresses\n";
    for (const Interface& each : interfaces()) {
      found_.report +=
          row(each.name,
              each.address.text() + (each.megabits > 0 ? fmt::format(", {} Mbit/s", each.megabits) : ""));
    }
  }

  bool check_settings() {
    std::set<std::string> given;
    for (char** entry = environ; *entry; ++entry) {
      const std::string_view setting = *entry;
      if (!setting.starts_with("TUTTI_")) continue;
      const std::string name(setting.substr(0, setting.find('=')));
      // The value of an unknown variable is not shown, since it may be a secret under a misspelt name.
      if (tuttiSetDefault(name.c_str(), nullptr) != tuttiSuccess) {
        given.insert(name + " (the library has no such setting)");
      } else {
        given.insert(name == "TUTTI_SECRET" ? name + " (not shown)" : std::string(setting));
      }
    }
    if (!given.empty()) found_.report += fmt::format("\nSettings\n  {}\n", fmt::join(given, "\n  "));
    try {
      bench::launch(1, {}, [](const bench::Process&) {});  // making an id reads all the settings
    } catch (const Error& error) {
      found_.problems.push_back(reason_in(fmt::format(" {}", error.what()), "tuttiGetUniqueId"));
    }
    return found_.problems.empty();
  }

  void try_transports() {
    found_.report += "\nTransports, each tried between processes of this host\n";
    attempt("shm", "shm", "host",
            "Ranks must be allowed memfd_create and abstract Unix sockets, or set TUTTI_TRANSPORT=tcp.");
    attempt("tcp", "tcp", "host", "Check TUTTI_SOCKET_IFNAME, TUTTI_PORT_RANGE and the firewall.");
    attempt("rdma", "rdma", "host",
            has_rdma_hardware() ? "Until then TCP is used. `ibv_devinfo` shows the ports; a container needs "
                                  "/dev/infiniband."
                                : nullptr);
    for (const NetworkRow& other : all_networks()) {
      if (!is_one_of(other.name, {"tcp", "rdma"})) attempt(other.name, other.name, "host", nullptr);
    }
    if (!machine_.gpus.empty())
      return attempt("cuda_ipc", "cuda_ipc,shm", "cuda", "Check `nvidia-smi` for faults.");
    found_.report += row("cuda_ipc", "no: " + machine_.why_no_gpu);
    if (std::filesystem::exists("/dev/nvidiactl")) {
      found_.problems.push_back(
          fmt::format("this host has NVIDIA's driver, but {}. Check CUDA_VISIBLE_DEVICES and `nvidia-smi`.",
                      machine_.why_no_gpu));
    }
  }

  // Tries a transport. If `remedy` is null, the transport is optional, and its absence is no problem.
  void attempt(const char* name, const char* allowed, const char* memory, const char* remedy) try {
    const std::string used = try_transport(machine_, allowed, memory);
    found_.report += row(name, used == name ? "works" : "works, as " + used);
    working_.push_back(used);
    if (used.find("cuda_pinned") == std::string::npos) return;
    found_.problems.emplace_back(
        "some GPUs reach each other only through host memory. See `nvidia-smi topo -p2p r`, and let every "
        "rank see all the GPUs.");
  } catch (const Error& error) {
    const std::string reason = reason_in(error.what(), name);
    found_.report += row(name, remedy ? "fails" : "no: " + reason);
    if (remedy) found_.problems.push_back(fmt::format("{} fails: {} {}", name, reason, remedy));
  }

  void check_limits() {
    rlimit files{};
    rlimit locked{};
    getrlimit(RLIMIT_NOFILE, &files);
    getrlimit(RLIMIT_MEMLOCK, &locked);
    found_.report +=
        "\nLimits\n" + row("CPUs", fmt::format("{} allowed", machine_.cpus.size())) +
        row("free memory", fmt::format("{} MiB", machine_.free_bytes >> 20)) +
        row("open files", std::to_string(files.rlim_cur)) +
        row("locked memory",
            locked.rlim_cur == RLIM_INFINITY ? "unlimited" : fmt::format("{} KiB", locked.rlim_cur >> 10));
    // A rank needs three links to each peer, and some descriptors for control connections.
    if (const rlim_t need = 3 * ranks_ + 64; files.rlim_cur < need) {
      found_.problems.push_back(fmt::format(
          "a process may open {} files, but a rank may need {}. Raise the limit with `ulimit -n {}`.",
          files.rlim_cur, need, std::max<rlim_t>(need, 4096)));
    }
    const rlim_t pinned_mib = 8 * std::max(ranks_ - 1, 1);
    if (has_rdma_hardware() && locked.rlim_cur >> 20 < pinned_mib && geteuid() != 0) {
      found_.problems.push_back(
          fmt::format("a process may lock {} KiB, but RDMA may need {} MiB, besides registered buffers. "
                      "Raise the limit with `ulimit -l unlimited`, "
                      "or Docker's `--ulimit memlock=-1`.",
                      locked.rlim_cur >> 10, pinned_mib));
    }
  }

  const int ranks_;
  const bench::Machine machine_ = bench::survey(true);
  std::vector<std::string> working_;
  HostFindings found_;
};

}  // namespace

HostFindings examine_host(int ranks) { return Examination(ranks).take(); }

}  // namespace tutti::tools::doctor
