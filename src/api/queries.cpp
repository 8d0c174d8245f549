#include "src/api/handle.hpp"

namespace {

using tutti::Communicator;
using tutti::api::guarded;
using tutti::api::required;

template <typename Answer, typename Query>
tuttiResult_t answer(const char* function, tuttiComm_t comm, Answer* where, const char* argument,
                     const Query& query) {
  return guarded(function, [&] {
    tuttiComm& handle = required(comm, "comm");
    Answer& target = required(where, argument);
    target = handle.inspect(query);
  });
}

}  // namespace

tuttiResult_t tuttiGetVersion(int* version) {
  return guarded(__func__, [&] { required(version, "version") = TUTTI_VERSION_CODE; });
}

tuttiResult_t tuttiCommCount(tuttiComm_t comm, int* count) {
  return answer(__func__, comm, count, "count", [](const Communicator& each) { return each.ranks(); });
}

tuttiResult_t tuttiCommUserRank(tuttiComm_t comm, int* rank) {
  return answer(__func__, comm, rank, "rank", [](const Communicator& each) { return each.rank(); });
}

tuttiResult_t tuttiCommLocalRank(tuttiComm_t comm, int* localRank) {
  return answer(__func__, comm, localRank, "localRank", [](const Communicator& each) {
    int before = 0;
    for (int rank = 0; rank < each.rank(); ++rank) before += each.table().is_local(rank) ? 1 : 0;
    return before;
  });
}

tuttiResult_t tuttiCommHostIndex(tuttiComm_t comm, int* host) {
  return answer(__func__, comm, host, "host",
                [](const Communicator& each) { return each.layout().host_of(each.rank()); });
}

tuttiResult_t tuttiCommCuDevice(tuttiComm_t comm, int* device) {
  return answer(__func__, comm, device, "device",
                [](const Communicator& each) { return each.settings().device.value_or(TUTTI_NO_DEVICE); });
}

tuttiResult_t tuttiCommGpuBytes(tuttiComm_t comm, size_t* bytes) {
  return answer(__func__, comm, bytes, "bytes",
                [](const Communicator& each) { return each.engine() ? each.engine()->gpu_bytes() : 0; });
}

tuttiResult_t tuttiCommGetAsyncError(tuttiComm_t comm, tuttiResult_t* asyncError) {
  return guarded(__func__, [&] {
    tuttiComm& handle = required(comm, "comm");
    tuttiResult_t& state = required(asyncError, "asyncError") = tuttiInProgress;
    if (handle.in_progress()) return;
    std::optional<tutti::Error> failure = handle.init_failure();
    if (!failure) {
      state = handle.inspect([&](Communicator& each) {
        const bool revoked = each.watchdog().revoked();
        // Read first, as a call that fails ends only after it has failed the communicator.
        const bool busy = !each.settings().blocking &&
                          (each.finalized() || revoked ? each.at_work() : each.progress_thread().busy());
        if (!revoked && !(busy && each.progress_thread().busy())) failure = each.watchdog().failure();
        return busy ? tuttiInProgress : tuttiSuccess;
      });
    }
    if (!failure) return;
    tutti::api::set_last_error(*failure);
    state = failure->code();
  });
}

tuttiResult_t tuttiCommHoldsStream(tuttiComm_t comm, int* holds) {
  return answer(__func__, comm, holds, "holds",
                [](Communicator& each) { return each.watchdog().is_holding_stream() ? 1 : 0; });
}

tuttiResult_t tuttiCommGetFailedRanks(tuttiComm_t comm, int* ranks, int* count) {
  return answer(__func__, comm, count, "count", [&](const Communicator& each) {
    int failed = 0;
    for (int rank = 0; rank < each.ranks(); ++rank) {
      if (each.table().state(rank) != tutti::RankState::failed) continue;
      if (ranks) ranks[failed] = rank;
      ++failed;
    }
    return failed;
  });
}

tuttiResult_t tuttiCommLastRoute(tuttiComm_t comm, const char** algorithm, const char** transport) {
  return guarded(__func__, [&] {
    const tutti::Route route =
        required(comm, "comm").inspect([](const Communicator& each) { return each.last_route(); });
    required(algorithm, "algorithm") = route.algorithm;
    required(transport, "transport") = route.transport;
  });
}
