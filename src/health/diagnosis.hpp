// Words for what the board shows: who, what, and what to do.
#pragma once

#include <optional>
#include <string>

#include "src/health/status_table.hpp"

namespace tutti {

// "all_reduce #41", "send #3 to rank 2"
std::string title_of(const Call& call);

// `rank` is in the call `mine`, and `peer` in `theirs`.
Error disagreement(const StatusTable& table, int rank, const Call& mine, int peer, const Call& theirs);

// The earliest collective on which the two ranks' histories differ. The peer's are those given, or else what
// the board has.
std::optional<Error> past_disagreement(const StatusTable& table, int rank, int peer, const Histories& theirs);
std::optional<Error> past_disagreement(const StatusTable& table, int rank, int peer);

// `rank` has made its last call, and the message is still there.
Error never_received(const StatusTable& table, int rank, const Unreceived& message);

// `doubt` is a clause that names another possible cause.
Error death(const StatusTable& table, int rank, std::string_view doubt = "");
// Also marks the rank, and fails the communicator.
void report_death(const StatusTable& table, int rank, std::string_view doubt = "");

// `rank` waits in that call for a peer that has quit or, if `loss` says why, whose link is lost.
Error peer_left_error(const StatusTable& table, int rank, const Call& call, int peer, std::string_view loss);

// How the others hear of what has gone wrong inside a rank.
Error local_failure_error(const StatusTable& table, int rank, const std::exception& error) noexcept;

// For a communicator whose call is cut short by a failure on another.
Error group_aborted_error(const Error& failure);

// "rank 1, rank 3 and 20 more"; with a board, each has its host and pid.
std::string list_ranks(std::span<const int> ranks, const StatusTable* table = nullptr);
// The ranks that have not taken their seats, or else who must let them all in.
std::string absentees(const StatusTable& table);

}  // namespace tutti
