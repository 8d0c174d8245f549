// Compares two ranks' calls out of band. That finds the mismatches that no message's header shows: those in
// which all ranks wait, only send, or have nothing to move.
#pragma once

#include "src/health/status_table.hpp"

namespace tutti {

// Returns the earliest difference between `rank`, which is on this host, and that record of the peer's.
std::optional<Error> find_mismatch(const StatusTable& table, int rank, int peer, const CallRecord& theirs);
// Returns the few calls that a status shows.
CallRecord calls_in(const RankStatus& status);

// The error for `rank` being in the call `mine`, and `peer` in `theirs`.
Error mismatch_error(const StatusTable& table, int rank, const Call& mine, int peer, const Call& theirs);
// The error for a message that is still there after `rank` has made its last call.
Error never_received(const StatusTable& table, int rank, const Unreceived& message);

}  // namespace tutti
