#include "tools/simulate/cluster_options.hpp"

#include <sstream>

#include "bench/parse.hpp"
#include "src/settings/profile.hpp"
#include "tools/units.hpp"
#include "tutti/detail/core/error.hpp"
#include "tutti/detail/text/parse.hpp"

namespace tutti::tools {
namespace {

constexpr Link kUsualNetwork{5e-6, 1 / 10e9, {}};
constexpr Link kUsualHost{1e-6, 1 / 100e9, {}};

// Within a host a byte costs the ranks' own time. Between hosts it costs that, and the NIC's too.
void apply_profile(const Profile& profile, const std::string& path, Cluster& cluster) {
  if (!profile.within_host && cluster.ranks_per_host > 1)
    fail(tuttiInvalidArgument, "--profile: {} has no within_host, so it needs --ranks-per-host 1", path);
  const LinkCost within = profile.within_host.value_or(LinkCost{});
  const LinkCost between = profile.between_hosts.value_or(kBetweenHosts);
  cluster.within = {within.hop_ns / 1e9, 0, {within.message_ns / 1e9, within.byte_ns / 1e9}};
  cluster.between = {
      between.hop_ns / 1e9, between.byte_ns / 1e9, {between.message_ns / 1e9, within.byte_ns / 1e9}};
}

void describe_link(Link& link, const std::string& prefix, const std::string& latency,
                   const std::string& bandwidth) {
  if (!latency.empty()) link.latency = parse_delay(prefix + "latency", latency);
  if (bandwidth.empty()) return;
  link.per_byte = 1 / parse_bandwidth(prefix + "bandwidth", bandwidth);
  link.work.per_byte = 0;
}

struct Slowness {
  std::vector<int> ranks;
  double factor;
};

// Reads a slow rank or link, such as "3:10" or "3-4:2.5x".
Slowness parse_slowness(std::string_view option, const std::string& text, std::size_t ends, int ranks) {
  const std::size_t colon = std::min(text.find_first_of(":="), text.size());
  std::string who = text.substr(0, colon);
  std::ranges::replace(who, '-', ',');
  const double factor = colon < text.size() ? bench::parse_factor(option, text.substr(colon + 1)) : 0;
  const bool well_formed = factor >= 1 && factor <= 1e9 && list_items(who).size() == ends &&
                           !who.starts_with(',') && plain(who).find("all") == std::string::npos;
  Slowness slowness{well_formed ? bench::parse_numbers(option, who, "rank", ranks) : std::vector<int>(),
                    factor};
  if (slowness.ranks.size() != ends) {
    fail(tuttiInvalidArgument, "{}: cannot read \"{}\"; write {}:10 for ten times slower", option, text,
         ends == 1 ? "1" : "0-1");
  }
  return slowness;
}

std::string link_text(const Link& link) {
  std::string text = "latency " + seconds_text(link.latency);
  if (link.per_byte > 0) text += ", " + bandwidth_text(1 / link.per_byte);
  if (link.work.fixed > 0) text += fmt::format(", {} a message", seconds_text(link.work.fixed));
  if (link.work.per_byte > 0) text += fmt::format(", ranks copy {}", bandwidth_text(1 / link.work.per_byte));
  return text;
}

}  // namespace

Cluster described_cluster(const SimulateRequest& request) {
  const Profile profile = request.profile.empty() ? Profile{} : read_profile(request.profile);
  const int usual_per_host = profile.within_host ? request.ranks : 1;
  const int per_host = request.ranks_per_host > 0 ? request.ranks_per_host : usual_per_host;
  Cluster cluster{request.ranks, std::min(per_host, request.ranks), kUsualHost, kUsualNetwork};
  if (!request.profile.empty()) apply_profile(profile, request.profile, cluster);

  Link& outermost = cluster.hosts() > 1 ? cluster.between : cluster.within;
  describe_link(outermost, "--", request.latency, request.bandwidth);
  if (!request.overhead.empty()) outermost.work.fixed = parse_delay("--overhead", request.overhead);
  if (cluster.ranks_per_host == 1 && !(request.intra_latency + request.intra_bandwidth).empty())
    fail(tuttiInvalidArgument, "links within a host need --ranks-per-host, of 2 or more");
  describe_link(cluster.within, "--intra-", request.intra_latency, request.intra_bandwidth);

  std::istringstream slow_ranks(request.slow_ranks);
  for (std::string text; std::getline(slow_ranks, text, ';');) {
    const Slowness slow = parse_slowness("--slow-rank", text, 1, cluster.ranks);
    cluster.slow_ranks[slow.ranks[0]] = slow.factor;
  }
  std::istringstream slow_links(request.slow_links);
  for (std::string text; std::getline(slow_links, text, ';');) {
    const Slowness slow = parse_slowness("--slow-link", text, 2, cluster.ranks);
    cluster.slow_links[std::minmax(slow.ranks[0], slow.ranks[1])] = slow.factor;
  }
  return cluster;
}

std::string description_of(const Cluster& cluster) {
  std::string text;
  if (cluster.ranks_per_host == 1) {
    text = fmt::format("Flat network: {}\n", link_text(cluster.between));
  } else {
    text = fmt::format("Within a host of {} ranks: {}\n", cluster.ranks_per_host, link_text(cluster.within));
    if (cluster.hosts() > 1)
      text += fmt::format("Between {} hosts: {}\n", cluster.hosts(), link_text(cluster.between));
  }
  for (const auto& [rank, factor] : cluster.slow_ranks)
    text += fmt::format("Rank {} is {} times slower\n", rank, factor);
  for (const auto& [ends, factor] : cluster.slow_links)
    text +=
        fmt::format("The link between ranks {} and {} is {} times slower\n", ends.first, ends.second, factor);
  return text;
}

}  // namespace tutti::tools
