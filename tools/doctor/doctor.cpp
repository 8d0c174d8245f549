#include "tools/doctor/doctor.hpp"

#include <fmt/ranges.h>

#include "bench/machine.hpp"
#include "tools/doctor/host.hpp"
#include "tools/doctor/links.hpp"

namespace tutti::tools::doctor {
namespace {

void show(const std::string& text) {
  checked(std::fputs(text.c_str(), stdout), "write the report");
  checked(std::fflush(stdout), "write the report");
}

std::vector<std::string> gather_texts(bench::JobComm& job_comm, const std::string& mine) {
  std::vector<char> padded(mine.begin(), mine.end());
  padded.resize(static_cast<std::size_t>(job_comm.largest(static_cast<double>(mine.size()))) + 1);
  const std::vector<char> all = job_comm.gather(padded);
  std::vector<std::string> texts;
  for (std::size_t at = 0; at < all.size(); at += padded.size()) texts.emplace_back(&all[at]);
  return texts;
}

std::string problems_text(std::span<const std::string> problems) {
  std::string text;
  for (const std::string& problem : problems) text += fmt::format("Problem: {}\n", problem);
  return text;
}

void conclude(std::size_t problems) {
  if (problems > 0)
    throw std::runtime_error(fmt::format("found {} problem{}", problems, problems == 1 ? "" : "s"));
  show("\nNo problem found.\n");
}

// Rank 0 has shown its own host's findings already.
void examine_job(const bench::Process& process, const HostFindings& here) {
  bench::JobComm job_comm(process);
  int local_rank = 0;
  bench::check(tuttiCommLocalRank(job_comm.comm(), &local_rank));
  const bool speaks = local_rank == 0;
  const std::vector<std::string> hosts = gather_texts(
      job_comm, speaks && process.index != 0 ? fmt::format("\nHost {}: {}\n{}", job_comm.host(), here.summary,
                                                           problems_text(here.problems))
                                             : "");
  const std::size_t host_problems = job_comm.total(speaks ? here.problems.size() : 0);
  if (process.index == 0) show(fmt::format("{}", fmt::join(hosts, "")));

  const std::vector<LinkSpeed> links = measure_links(job_comm);
  if (process.index != 0) return;
  const std::vector<std::string> slow = slowness(links);
  show(links_text(links) + problems_text(slow));
  conclude(host_problems + slow.size());
}

}  // namespace

void run(std::optional<int> ranks) {
  const std::optional<LaunchedJob> job = bench::launched_job(ranks);
  const int count = job ? job->ranks : ranks.value_or(1);
  // This forks, so it comes before any communicator.
  const HostFindings here =
      !job || job->local_rank == 0 || job->rank == 0 ? examine_host(count) : HostFindings{};
  if (!job || job->rank == 0) show(here.report + problems_text(here.problems));
  if (count == 1) return conclude(here.problems.size());
  const auto body = [&](const bench::Process& process) { examine_job(process, here); };
  job ? bench::take_part_in(*job, body) : bench::launch(count, bench::survey(false).cpus, body);
}

}  // namespace tutti::tools::doctor
