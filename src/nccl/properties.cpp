// ncclCommQueryProperties, by which a client asks whether the device-side API is there.
#include <cstring>

#include "src/nccl/errors.hpp"
#include "src/nccl/export.hpp"

namespace tutti::nccl {

// The start of an ncclCommProperties_t. Its later fields describe the device-side API, and 0 means none.
struct Properties {
  std::size_t size;
  unsigned magic;
  unsigned version;
  int rank;
  int ranks;
  int device;
  int nvml_device;
};

}  // namespace tutti::nccl

namespace nccl = tutti::nccl;

TUTTI_NCCL_EXPORT(tuttiResult_t, CommQueryProperties, (tuttiComm_t comm, nccl::Properties* props)) {
  return nccl::attempt("ncclCommQueryProperties", [&] {
    if (!props) tutti::fail(tuttiInvalidArgument, "props is NULL.");
    if (props->magic != TUTTI_CONFIG_MAGIC || props->size < sizeof *props)
      tutti::fail(tuttiInvalidArgument, "props did not start from NCCL_COMM_PROPERTIES_INITIALIZER.");
    std::memset(props + 1, 0, props->size - sizeof *props);
    props->nvml_device = -1;
    tuttiResult_t result = TUTTI_API(tuttiCommUserRank)(comm, &props->rank);
    if (result == tuttiSuccess) result = TUTTI_API(tuttiCommCount)(comm, &props->ranks);
    return result == tuttiSuccess ? TUTTI_API(tuttiCommCuDevice)(comm, &props->device) : result;
  });
}
