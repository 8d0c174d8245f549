// Wrappers for the C API, which throw on errors and own its handles.
#pragma once

#include <exception>
#include <memory>

#include "tutti.h"
#include "tutti/detail/core/call.hpp"
#include "tutti/detail/core/error.hpp"

namespace tutti::bench {

inline void check(tuttiResult_t result) {
  if (result != tuttiSuccess) throw Error(result, tuttiGetLastError(nullptr));
}

// A failing process frees nothing: that could wait for a stuck kernel, and peers would report the
// departure before this process had reported its cause.
template <auto release>
struct UnlessFailing {
  void operator()(auto* handle) const {
    if (std::uncaught_exceptions() == 0) release(handle);
  }
};
template <typename Handle, auto release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, UnlessFailing<release>>;
using Communicator = Owned<tuttiComm_t, tuttiCommDestroy>;

// The eight collectives of a library with Tutti's signatures.
struct Collectives {
  decltype(&tuttiBroadcast) broadcast;
  decltype(&tuttiScatter) scatter;
  decltype(&tuttiGather) gather;
  decltype(&tuttiReduce) reduce;
  decltype(&tuttiAllGather) all_gather;
  decltype(&tuttiAllReduce) all_reduce;
  decltype(&tuttiReduceScatter) reduce_scatter;
  decltype(&tuttiAlltoAll) all_to_all;
};
inline constexpr Collectives kTutti = {tuttiBroadcast, tuttiScatter,   tuttiGather,        tuttiReduce,
                                       tuttiAllGather, tuttiAllReduce, tuttiReduceScatter, tuttiAlltoAll};

// The arguments that differ from rank to rank.
struct Arguments {
  const void* input = nullptr;
  void* output = nullptr;
  tuttiRedOp_t op = tuttiSum;
  tuttiComm_t comm = nullptr;
  tuttiStream_t stream = nullptr;
};

inline tuttiResult_t issue(const Collectives& library, const Call& call, const Arguments& arguments) {
  auto [input, output, op, comm, stream] = arguments;
  const auto type = static_cast<tuttiDataType_t>(call.type);
  switch (call.kind) {
    case Kind::broadcast:
      return library.broadcast(input, output, call.count, type, call.root, comm, stream);
    case Kind::scatter:
      return library.scatter(input, output, call.count, type, call.root, comm, stream);
    case Kind::gather:
      return library.gather(input, output, call.count, type, call.root, comm, stream);
    case Kind::reduce:
      return library.reduce(input, output, call.count, type, op, call.root, comm, stream);
    case Kind::all_gather:
      return library.all_gather(input, output, call.count, type, comm, stream);
    case Kind::all_reduce:
      return library.all_reduce(input, output, call.count, type, op, comm, stream);
    case Kind::reduce_scatter:
      return library.reduce_scatter(input, output, call.count, type, op, comm, stream);
    default:
      return library.all_to_all(input, output, call.count, type, comm, stream);
  }
}

}  // namespace tutti::bench
