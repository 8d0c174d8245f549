// The text of errors: who, what, and what to do.
#pragma once

#include <optional>
#include <string>

#include "src/health/status_table.hpp"

namespace tutti {

// Gives "all_reduce #41" or "send #3 to rank 2".
std::string title_of(const Call& call);
// Gives "for rank 3 in all_reduce #41" or "in recv #2 from rank 3".
std::string describe_wait(const WaitRecord& wait);
// Joins the first `most` clauses, and counts the rest.
std::string join_few(std::span<const std::string> parts, std::size_t most, std::string_view separator);
// Gives "rank 1, rank 3 and 20 more". With a table, each rank has its host and pid.
std::string list_ranks(std::span<const int> ranks, const StatusTable* table = nullptr);

// `doubt` is a clause that names another possible cause.
Error death_error(const StatusTable& table, int rank, std::string_view doubt = "");
// Marks the rank as failed, and fails the communicator.
void report_death(const StatusTable& table, int rank, std::string_view doubt = "");

// The error of a call that waits for a peer that has revoked its communicator, left or died.
Error peer_left_error(const StatusTable& table, int rank, const Call& call, int peer);
// The error that the other ranks get for a failure inside that rank.
Error local_failure_error(const StatusTable& table, int rank, const std::exception& error) noexcept;
// The error of a communicator whose call is cut short by a failure on another.
Error group_aborted_error(const Error& failure);

// Describes a wait for the stall report. A rank that has not answered the status query `due` counts as
// stopped.
std::string describe_stall(const StatusTable& table, int rank, const WaitRecord& wait, std::uint32_t due);

}  // namespace tutti
