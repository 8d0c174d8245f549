// Preloaded into the benchmark to spoil its float32 all-reduces, in the way that CORRUPTION names.
#include <dlfcn.h>

#include <cstdlib>
#include <string_view>

#include "tutti.h"

tuttiResult_t tuttiAllReduce(const void* sendbuff, void* recvbuff, size_t count, tuttiDataType_t datatype,
                             tuttiRedOp_t op, tuttiComm_t comm, tuttiStream_t stream) {
  static const auto real = reinterpret_cast<decltype(&tuttiAllReduce)>(dlsym(RTLD_NEXT, "tuttiAllReduce"));
  static int calls = 0;
  const char* setting = std::getenv("CORRUPTION");
  const std::string_view corruption = setting && datatype == tuttiFloat32 ? setting : "";
  int rank = 0;
  tuttiCommUserRank(comm, &rank);
  calls += datatype == tuttiFloat32 ? 1 : 0;

  if (corruption == "idle_after_first" && calls > 1) return tuttiSuccess;
  if (corruption == "bad_type" && rank == 1) datatype = tuttiNumTypes;
  const tuttiResult_t result = real(sendbuff, recvbuff, count, datatype, op, comm, stream);
  if (corruption == "one_bit" && rank == 1)
    static_cast<unsigned char*>(recvbuff)[(count - 1) * sizeof(float)] ^= 1;
  return result;
}
