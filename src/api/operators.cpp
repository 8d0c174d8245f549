// Operators that users make.
#include "src/api/arguments.hpp"
#include "src/api/handle.hpp"
#include "src/host/reduce.hpp"

namespace tutti::api {
namespace {

// Unique in the process, so that a destroyed operator, or another communicator's, is recognised.
int next_operator() {
  static std::atomic<unsigned> made{0};  // orders nothing
  return tuttiNumOps +
         static_cast<int>(made.fetch_add(1, std::memory_order_relaxed) % (tuttiBitAnd - tuttiNumOps));
}

Factor factor_from(const void* scalar, DataType type, tuttiScalarResidence_t residence) {
  if (!scalar) fail(tuttiInvalidArgument, "scalar is NULL.");
  if (residence == tuttiScalarDevice) {
    check_alignment(scalar, "scalar", type);
    return {.resident = scalar};
  }
  if (residence != tuttiScalarHostImmediate) {
    fail(tuttiInvalidArgument, "residence is {}, but must be tuttiScalarDevice or tuttiScalarHostImmediate.",
         static_cast<int>(residence));
  }
  if (cuda::memory_of(scalar) == cuda::Memory::device) {
    fail(tuttiInvalidArgument, "scalar is GPU memory, so residence must be tuttiScalarDevice.");
  }
  return host::factor_of(type, scalar);
}

}  // namespace
}  // namespace tutti::api

namespace api = tutti::api;

tuttiResult_t tuttiRedOpCreatePreMulSum(tuttiRedOp_t* op, void* scalar, tuttiDataType_t datatype,
                                        tuttiScalarResidence_t residence, tuttiComm_t comm) {
  return api::guarded(__func__, [&] {
    const tuttiComm::Use communicator(comm);
    tuttiRedOp_t& made = api::required(op, "op");
    const tutti::DataType type = api::checked_type(datatype);
    const tutti::Factor factor = api::factor_from(scalar, type, residence);
    made = static_cast<tuttiRedOp_t>(api::next_operator());
    communicator->premultipliers()[made] = {type, factor};
  });
}

tuttiResult_t tuttiRedOpDestroy(tuttiRedOp_t op, tuttiComm_t comm) {
  return api::guarded(__func__, [&] {
    if (tuttiComm::Use(comm)->premultipliers().erase(op) == 0) {
      tutti::fail(tuttiInvalidArgument, "op is {}, which is not a live operator made on this communicator.",
                  static_cast<int>(op));
    }
  });
}
