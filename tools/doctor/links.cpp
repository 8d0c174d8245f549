#include "tools/doctor/links.hpp"

#include <algorithm>
#include <chrono>

#include "bench/cell.hpp"

namespace tutti::tools::doctor {
namespace {

constexpr std::size_t kSmallBytes = 8;
constexpr std::size_t kLargeBytes = 4 << 20;
constexpr int kSmallTrips = 31;
constexpr int kLargeTrips = 3;

// One end of the pair that is being measured.
struct End {
  tuttiComm_t comm;
  int peer;
  std::span<std::byte> buffer;

  // The seconds that each trip takes: `bytes` out, and a few back.
  [[nodiscard]] std::vector<double> trips(int count, std::size_t bytes, bool leads) const {
    std::vector<double> seconds;
    for (int trip = 0; trip < count; ++trip) {
      const auto start = std::chrono::steady_clock::now();
      transfer(bytes, leads);
      transfer(kSmallBytes, !leads);
      seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return seconds;
  }

  void transfer(std::size_t bytes, bool sends) const {
    bench::check(sends ? tuttiSend(buffer.data(), bytes, tuttiUint8, peer, comm, nullptr)
                       : tuttiRecv(buffer.data(), bytes, tuttiUint8, peer, comm, nullptr));
  }
};

// Keeps the better of this measurement and any before.
void measure_link(bench::JobComm& job_comm, std::span<std::byte> buffer, LinkSpeed& link) {
  double one_way = 0;
  double large = 0;
  if (const bool first = job_comm.index() == link.first; first || job_comm.index() == link.second) {
    const End end{job_comm.comm(), first ? link.second : link.first, buffer};
    one_way = bench::percentile(end.trips(kSmallTrips, kSmallBytes, first), 50) / 2;
    for (const bool leads : {first, !first}) {
      const double best = std::ranges::min(end.trips(kLargeTrips, kLargeBytes, leads));
      if (leads) large = best;
    }
  }
  const double microseconds = job_comm.largest(one_way) * 1e6;
  link.microseconds = link.gigabytes > 0 ? std::min(link.microseconds, microseconds) : microseconds;
  link.gigabytes = std::max(link.gigabytes, kLargeBytes / job_comm.largest(large) / 1e9);
}

}  // namespace

std::vector<LinkSpeed> measure_links(bench::JobComm& job_comm) {
  const std::vector<int> hosts = job_comm.gather(std::vector{job_comm.host()});
  std::vector<std::byte> buffer(kLargeBytes);
  std::vector<LinkSpeed> links;
  for (const auto& [first, second] : pairs_to_measure(job_comm.count()))
    measure_link(job_comm, buffer,
                 links.emplace_back(LinkSpeed{first, second, hosts[first] != hosts[second]}));
  // Slow links are measured again, so that a passing disturbance is not blamed on them.
  for (int round = 0; round < 2; ++round) {
    const std::vector<bool> slow = slow_links(links);
    for (std::size_t i = 0; i < links.size(); ++i) {
      if (slow[i]) measure_link(job_comm, buffer, links[i]);
    }
  }
  return links;
}

}  // namespace tutti::tools::doctor
