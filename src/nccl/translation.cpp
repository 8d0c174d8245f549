#include "src/nccl/translation.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "tutti/detail/text/parse.hpp"

namespace tutti::nccl {
namespace {

void append(std::string& list, std::string_view item) { list.append(list.empty() ? "" : ",").append(item); }

bool take_prefix(std::string_view& text, char prefix) {
  const bool present = text.starts_with(prefix);
  text = trimmed(text.substr(present ? 1 : 0));
  return present;
}

// NCCL_IB_HCA is "^" to exclude, "=" for whole names and not prefixes, and then a list of device[:port].
bool is_chosen(const RdmaPort& port, std::string_view choice) {
  const bool excludes = take_prefix(choice, '^');
  const bool whole_names = take_prefix(choice, '=');
  const auto matches = [&](std::string_view item) {
    const std::string_view device = trimmed(item.substr(0, item.find(':')));
    const std::string_view rest = item.substr(std::min(item.find(':'), item.size() - 1) + 1);
    const std::string_view number = trimmed(rest.substr(0, rest.find(':')));
    return (whole_names ? port.device == device : port.device.starts_with(device)) &&
           (number.empty() || number == port.number);
  };
  return choice.empty() || std::ranges::any_of(list_items(choice), matches) != excludes;
}

class Translator {
 public:
  Translator(const Variables& variables, std::span<const RdmaPort> ports)
      : variables_(variables), ports_(ports) {}

  Translation run() {
    if (verbosity_of(variables_) == Verbosity::info) set("TUTTI_DEBUG", "1", "NCCL_DEBUG");
    set("TUTTI_SOCKET_IFNAME", variables_.text("NCCL_SOCKET_IFNAME"), "NCCL_SOCKET_IFNAME");
    set("TUTTI_HOSTID", variables_.text("NCCL_HOSTID"), "NCCL_HOSTID");
    if (!variables_.is_on("NCCL_GRAPH_MIXING_SUPPORT").value_or(true))
      set("TUTTI_GRAPH_MIXING", "0", "NCCL_GRAPH_MIXING_SUPPORT");
    choose_ports();
    choose_net_timeout();
    choose_transports();
    choose_algorithms();
    if (const std::optional<bool> blocking = variables_.is_on("NCCL_COMM_BLOCKING"))
      result_.overrides.blocking = *blocking ? 1 : 0;
    if (const int blocks = variables_.number("NCCL_MAX_CTAS").value_or(0); blocks > 0)
      result_.overrides.max_blocks = blocks;
    warn_of_losses();
    return std::move(result_);
  }

 private:
  [[nodiscard]] bool is_set(std::string_view name) const { return !variables_.text(name).empty(); }

  void set(const char* name, std::string_view value, std::string_view origin) {
    if (!value.empty() && !is_set(name)) result_.defaults[name] = {std::string(value), std::string(origin)};
  }

  void forbid(std::string_view transport, std::string_view origin) {
    forbidden_.insert(transport);
    append(forbidden_by_, origin);
  }

  void choose_ports() {
    const bool own_choice = is_set("TUTTI_RDMA_DEVICE");
    const std::string_view choice = own_choice ? "" : variables_.text("NCCL_IB_HCA");
    std::string chosen;
    for (const RdmaPort& port : ports_) {
      if (is_chosen(port, choice)) append(chosen, port.device + ":" + port.number);
    }
    if (!choice.empty()) set("TUTTI_RDMA_DEVICE", chosen, "NCCL_IB_HCA");
    if (!ports_.empty() && chosen.empty()) {
      forbid("rdma", "NCCL_IB_HCA");
      result_.warnings.push_back(
          fmt::format("NCCL_IB_HCA={} chooses none of this host's active RDMA ports.", choice));
    }
    for (const auto& [name, twin] : {std::pair{"NCCL_IB_GID_INDEX", "TUTTI_RDMA_GID"},
                                     {"NCCL_IB_TC", "TUTTI_RDMA_TC"},
                                     {"NCCL_IB_SL", "TUTTI_RDMA_SL"},
                                     {"NCCL_IB_PKEY", "TUTTI_RDMA_PKEY"}}) {
      if (const int number = variables_.number(name).value_or(-1); number >= 0)
        set(twin, std::to_string(number), name);
    }
  }

  // NCCL waits 4.096 us * 2^NCCL_IB_TIMEOUT for each retry, and for ever if that exponent is 0 or over 31.
  void choose_net_timeout() {
    std::string origin;
    const auto number_or = [&](const char* name, int nccl_default) {
      const int number = variables_.number(name).value_or(-1);
      if (number >= 0) append(origin, name);
      return number >= 0 ? number : nccl_default;
    };
    const int exponent = number_or("NCCL_IB_TIMEOUT", 20);
    const int retries = number_or("NCCL_IB_RETRY_CNT", 7);
    if (origin.empty()) return;
    const double seconds =
        exponent == 0 || exponent > 31 ? HUGE_VAL : std::ldexp(4.096e-6, exponent) * retries;
    set("TUTTI_NET_TIMEOUT", fmt::format("{:.4g}", std::clamp(seconds, 1.0, 600.0)), origin);
  }

  void choose_transports() {
    if (is_set("TUTTI_TRANSPORT")) return;
    for (const auto& [name, transport] : {std::pair{"NCCL_P2P_DISABLE", "cuda_ipc"},
                                          {"NCCL_SHM_DISABLE", "shm"},
                                          {"NCCL_IB_DISABLE", "rdma"}}) {
      if (variables_.is_on(name).value_or(false)) forbid(transport, name);
    }
    if (is_one_of(plain(variables_.text("NCCL_P2P_LEVEL")), {"loc", "0"}))
      forbid("cuda_ipc", "NCCL_P2P_LEVEL");
    const std::string network = plain(variables_.text("NCCL_NET"));
    if (network == "socket") forbid("rdma", "NCCL_NET");
    if (network == "ib") forbid("tcp", "NCCL_NET");
    if (!forbidden_.empty()) set("TUTTI_TRANSPORT", transport_list(), forbidden_by_);
  }

  // Without P2P, NCCL's GPUs meet in shared host memory, and take the network only without that too.
  [[nodiscard]] std::string transport_list() const {
    if (!forbidden_.contains("cuda_ipc") || forbidden_.contains("shm"))
      return fmt::format("^{}", fmt::join(forbidden_, ","));
    std::string allowed;
    for (const std::string_view transport : {"cuda_pinned", "shm", "rdma", "tcp"}) {
      if (!forbidden_.contains(transport)) append(allowed, transport);
    }
    return allowed;
  }

  // NCCL_ALGO is lists, each with an optional collective before it, as in "ring,nvls;allreduce:^tree". This
  // gives what Tutti has of those that they ask for, by collective. "" stands for all.
  std::map<std::string, std::set<std::string>> wanted_algorithms() {
    std::map<std::string, std::set<std::string>> wanted;
    const std::string text = plain(variables_.text("NCCL_ALGO"));
    std::string_view collective;
    bool excludes = false;
    for (std::string_view item : list_items(text)) {
      const std::size_t colon = item.find(':');
      const bool follows_semicolon = std::string_view(text.data(), item.data()).ends_with(';');
      if (colon != std::string_view::npos || follows_semicolon) {
        collective = colon == std::string_view::npos ? "" : item.substr(0, colon);
        item.remove_prefix(colon + 1);
        excludes = false;
      }
      excludes |= take_prefix(item, '^');
      if (!is_one_of(collective, {"", "broadcast", "reduce", "allgather", "reducescatter", "allreduce"}) ||
          !is_one_of(item, {"ring", "tree", "collnet", "collnetdirect", "collnetchain", "nvls", "nvlstree",
                            "pat"})) {
        result_.warnings.push_back(fmt::format("NCCL_ALGO: \"{}{}{}\" is not known, and is ignored.",
                                               collective, collective.empty() ? "" : ":", item));
      } else if (!excludes && is_one_of(item, {"ring", "tree"})) {
        wanted[std::string(collective)].emplace(item);
      }
    }
    return wanted;
  }

  void choose_algorithms() {
    const auto wanted = wanted_algorithms();
    const auto all_reduce = wanted.find("allreduce");
    const bool for_fixed_sums =
        all_reduce != wanted.end() && all_reduce->second == std::set<std::string>{"tree"};
    // Reproducible mode allows neither rings nor trees.
    const std::optional<bool> reproducible = variables_.is_on("TUTTI_REPRODUCIBLE");
    if (reproducible.value_or(false)) return;
    if (for_fixed_sums && !reproducible) {
      if (!is_set("TUTTI_ALGO")) return set("TUTTI_REPRODUCIBLE", "1", "NCCL_ALGO");
      result_.warnings.emplace_back(
          "TUTTI_ALGO replaces NCCL_ALGO=allreduce:tree, so sums may depend on size.");
    }
    std::string list;
    for (const auto& [collective, names] : wanted) {
      for (const std::string& name : names)
        append(list, fmt::format("{}{}{}", collective, collective.empty() ? "" : ":", name));
    }
    set("TUTTI_ALGO", list, "NCCL_ALGO");
  }

  // Warns of each ignored setting that could cost the user a fabric or an init.
  void warn_of_losses() {
    const auto warn = [&](std::string_view name, std::string_view consequence) {
      result_.warnings.push_back(
          fmt::format("{}={} is ignored: {}.", name, variables_.text(name), consequence));
    };
    constexpr std::string_view kNoPlugins = "Tutti loads no network plugin, and uses RDMA verbs or TCP";
    if (!is_one_of(plain(variables_.text("NCCL_NET")), {"", "socket", "ib"})) warn("NCCL_NET", kNoPlugins);
    if (!is_one_of(plain(variables_.text("NCCL_NET_PLUGIN")), {"", "none"}))
      warn("NCCL_NET_PLUGIN", kNoPlugins);
    if (is_set("NCCL_COMM_ID"))
      warn("NCCL_COMM_ID", "an id holds a secret, so every rank needs the one that one rank has made");
  }

  const Variables& variables_;
  std::span<const RdmaPort> ports_;
  Translation result_;
  std::set<std::string_view> forbidden_;
  std::string forbidden_by_;
};

}  // namespace

Verbosity verbosity_of(const Variables& variables) {
  const std::string level = plain(variables.text("NCCL_DEBUG"));
  if (is_one_of(level, {"info", "trace", "abort"})) return Verbosity::info;
  if (level == "warn") return Verbosity::errors;
  return level == "version" ? Verbosity::version : Verbosity::silent;
}

Translation translate(const Variables& variables, std::span<const RdmaPort> ports) {
  return Translator(variables, ports).run();
}

}  // namespace tutti::nccl
