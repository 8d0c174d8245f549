#include "tools/doctor/slowness.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "bench/cell.hpp"

namespace tutti::tools::doctor {
namespace {

constexpr int kMostForAllPairs = 16;
constexpr std::size_t kMostRows = 28;  // all pairs of 8 ranks
// These factors are wide enough for the differences that sockets and switches make between healthy links.
constexpr double kBandwidthFactor = 3;
constexpr double kLatencyFactor = 4;
constexpr double kLatencySlack = 5;

const char* kind_text(bool between_hosts) { return between_hosts ? "between hosts" : "within a host"; }

// What the best `percent` of one kind of link all reach. Zeros if there is none.
LinkSpeed reached_by(int percent, std::span<const LinkSpeed> links, bool between_hosts) {
  std::vector<double> latencies;
  std::vector<double> negated_rates;
  for (const LinkSpeed& link : links) {
    if (link.between_hosts != between_hosts) continue;
    latencies.push_back(link.microseconds);
    negated_rates.push_back(-link.gigabytes);
  }
  if (latencies.empty()) return {};
  return {0, 0, between_hosts, bench::percentile(latencies, percent),
          -bench::percentile(negated_rates, percent)};
}

// The speed of a good link of each kind. It is not the median, since one slow rank of three or four spoils
// half of the links.
std::array<LinkSpeed, 2> good_links(std::span<const LinkSpeed> links) {
  return {reached_by(25, links, false), reached_by(25, links, true)};
}

std::string speed_text(const LinkSpeed& link) {
  return fmt::format("{:.1f} us and {:.3g} GB/s", link.microseconds, link.gigabytes);
}

const char* advice(bool between_hosts) {
  return between_hosts
             ? "Check the NIC's speed and errors (`ethtool`, `ibstat`), the cable, and TUTTI_SOCKET_IFNAME."
             : "Check for other load, and that each rank has a CPU of its own.";
}

}  // namespace

std::vector<std::pair<int, int>> pairs_to_measure(int ranks) {
  std::set<std::pair<int, int>> pairs;
  for (int rank = 0; rank < ranks; ++rank) {
    for (int step = 1; step <= ranks / 2; ++step) {
      const int peer = (rank + step) % ranks;
      if (ranks <= kMostForAllPairs || step <= 2 || step == ranks / 3 || step == ranks / 2)
        pairs.insert(std::minmax(rank, peer));
    }
  }
  return {pairs.begin(), pairs.end()};
}

std::vector<bool> slow_links(std::span<const LinkSpeed> links) {
  const std::array<LinkSpeed, 2> good = good_links(links);
  std::vector<bool> slow;
  for (const LinkSpeed& link : links) {
    const LinkSpeed& usual = good.at(link.between_hosts ? 1 : 0);
    slow.push_back(link.gigabytes * kBandwidthFactor < usual.gigabytes ||
                   link.microseconds > usual.microseconds * kLatencyFactor + kLatencySlack);
  }
  return slow;
}

std::vector<std::string> slowness(std::span<const LinkSpeed> links) {
  const std::array<LinkSpeed, 2> good = good_links(links);
  const std::vector<bool> slow = slow_links(links);
  using Side = std::pair<int, bool>;  // a rank's links of one kind
  std::map<Side, std::vector<LinkSpeed>> sides;
  std::set<Side> healthy;
  for (std::size_t i = 0; i < links.size(); ++i) {
    for (const int rank : {links[i].first, links[i].second}) {
      sides[{rank, links[i].between_hosts}].push_back(links[i]);
      if (!slow[i]) healthy.emplace(rank, links[i].between_hosts);
    }
  }
  std::erase_if(sides,
                [&](const auto& side) { return side.second.size() < 2 || healthy.contains(side.first); });

  std::vector<std::string> findings;
  const auto add = [&](const std::string& what, const LinkSpeed& speed) {
    findings.push_back(fmt::format(
        "{} {}, where a good link {} has {}. {}", what, speed_text(speed), kind_text(speed.between_hosts),
        speed_text(good.at(speed.between_hosts ? 1 : 0)), advice(speed.between_hosts)));
  };
  for (const auto& [side, own] : sides)
    add(fmt::format("rank {} is slow to all {} peers, at about", side.first, own.size()),
        reached_by(50, own, side.second));
  for (std::size_t i = 0; i < links.size(); ++i) {
    const LinkSpeed& link = links[i];
    if (slow[i] && !sides.contains({link.first, link.between_hosts}) &&
        !sides.contains({link.second, link.between_hosts}))
      add(fmt::format("the link from rank {} to rank {} is slow, at", link.first, link.second), link);
  }
  return findings;
}

std::string links_text(std::span<const LinkSpeed> links) {
  constexpr const char* kLine = "  {:<12} {:<14} {:>12} {:>17}\n";
  std::string text = fmt::format("\nLinks for host memory, {} measured one at a time\n", links.size()) +
                     fmt::format(kLine, "ranks", "", "latency (us)", "bandwidth (GB/s)");
  const auto add = [&](const std::string& name, const LinkSpeed& link) {
    text += fmt::format(kLine, name, kind_text(link.between_hosts), fmt::format("{:.2f}", link.microseconds),
                        fmt::format("{:.3f}", link.gigabytes));
  };
  if (links.size() <= kMostRows) {
    for (const LinkSpeed& link : links) add(fmt::format("{} and {}", link.first, link.second), link);
    return text;
  }
  for (const bool between_hosts : {false, true}) {
    for (const auto& [name, percent] : {std::pair{"best", 0}, {"median", 50}, {"worst", 100}}) {
      if (const LinkSpeed speed = reached_by(percent, links, between_hosts); speed.gigabytes > 0)
        add(name, speed);
    }
  }
  return text;
}

}  // namespace tutti::tools::doctor
