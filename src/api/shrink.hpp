// Making a communicator from some ranks of another, which may have failed and so carries no calls. The ranks
// speak through their standings on the old board, which outlives any of them.
//
//   1. Each member posts a digest of the member list.
//   2. The lowest member, the leader, waits for all of those, and then names an attempt.
//   3. They meet as in any init, under a secret derived from that name, and each posts that it is ready.
//   4. The leader waits for all of those, and posts that the attempt is agreed.
//
// A member that is ready leaves the outcome to the leader, so all succeed or none does. If the leader dies,
// some member may have heard its verdict. So each posts whom it has counted as gone, and believes those no
// longer; the attempt is lost only when all who remain have counted the same.
#pragma once

#include <memory>
#include <vector>

#include "src/api/handle.hpp"

namespace tutti::api {

// `members` are the parent's ranks, in rising order.
std::unique_ptr<Communicator> shrink(tuttiComm& parent, const std::vector<int>& members, Settings settings);

}  // namespace tutti::api
