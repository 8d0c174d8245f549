// The collectives, and send and receive.
#include "src/api/group.hpp"

namespace tutti::api {
namespace {

tuttiResult_t submit(const char* function, tuttiComm_t comm, const Arguments& arguments) noexcept {
  return groupable(function, [&] {
    const tuttiComm::Use communicator(comm);
    Checked call = check(*communicator, arguments);
    return issue(comm, *communicator, call);
  });
}

}  // namespace
}  // namespace tutti::api

using tutti::Kind;
using tutti::api::submit;

tuttiResult_t tuttiBroadcast(const void* sendbuff, void* recvbuff, size_t count, tuttiDataType_t datatype,
                             int root, tuttiComm_t comm, tuttiStream_t stream) {
  return submit(__func__, comm,
                {Kind::broadcast, sendbuff, recvbuff, count, datatype, tuttiSum, root, stream});
}

tuttiResult_t tuttiBcast(void* buff, size_t count, tuttiDataType_t datatype, int root, tuttiComm_t comm,
                         tuttiStream_t stream) {
  return submit(__func__, comm, {Kind::broadcast, buff, buff, count, datatype, tuttiSum, root, stream, true});
}

tuttiResult_t tuttiScatter(const void* sendbuff, void* recvbuff, size_t count, tuttiDataType_t datatype,
                           int root, tuttiComm_t comm, tuttiStream_t stream) {
  return submit(__func__, comm, {Kind::scatter, sendbuff, recvbuff, count, datatype, tuttiSum, root, stream});
}

tuttiResult_t tuttiGather(const void* sendbuff, void* recvbuff, size_t count, tuttiDataType_t datatype,
                          int root, tuttiComm_t comm, tuttiStream_t stream) {
  return submit(__func__, comm, {Kind::gather, sendbuff, recvbuff, count, datatype, tuttiSum, root, stream});
}

tuttiResult_t tuttiReduce(const void* sendbuff, void* recvbuff, size_t count, tuttiDataType_t datatype,
                          tuttiRedOp_t op, int root, tuttiComm_t comm, tuttiStream_t stream) {
  return submit(__func__, comm, {Kind::reduce, sendbuff, recvbuff, count, datatype, op, root, stream});
}

tuttiResult_t tuttiAllGather(const void* sendbuff, void* recvbuff, size_t sendcount, tuttiDataType_t datatype,
                             tuttiComm_t comm, tuttiStream_t stream) {
  return submit(__func__, comm,
                {Kind::all_gather, sendbuff, recvbuff, sendcount, datatype, tuttiSum, 0, stream});
}

tuttiResult_t tuttiAllReduce(const void* sendbuff, void* recvbuff, size_t count, tuttiDataType_t datatype,
                             tuttiRedOp_t op, tuttiComm_t comm, tuttiStream_t stream) {
  return submit(__func__, comm, {Kind::all_reduce, sendbuff, recvbuff, count, datatype, op, 0, stream});
}

tuttiResult_t tuttiReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                                 tuttiDataType_t datatype, tuttiRedOp_t op, tuttiComm_t comm,
                                 tuttiStream_t stream) {
  return submit(__func__, comm,
                {Kind::reduce_scatter, sendbuff, recvbuff, recvcount, datatype, op, 0, stream});
}

tuttiResult_t tuttiAlltoAll(const void* sendbuff, void* recvbuff, size_t count, tuttiDataType_t datatype,
                            tuttiComm_t comm, tuttiStream_t stream) {
  return submit(__func__, comm, {Kind::all_to_all, sendbuff, recvbuff, count, datatype, tuttiSum, 0, stream});
}

tuttiResult_t tuttiSend(const void* sendbuff, size_t count, tuttiDataType_t datatype, int peer,
                        tuttiComm_t comm, tuttiStream_t stream) {
  return submit(__func__, comm, {Kind::send, sendbuff, nullptr, count, datatype, tuttiSum, peer, stream});
}

tuttiResult_t tuttiRecv(void* recvbuff, size_t count, tuttiDataType_t datatype, int peer, tuttiComm_t comm,
                        tuttiStream_t stream) {
  return submit(__func__, comm, {Kind::receive, nullptr, recvbuff, count, datatype, tuttiSum, peer, stream});
}

tuttiResult_t tuttiSendTagged(const void* sendbuff, size_t count, tuttiDataType_t datatype, int peer, int tag,
                              tuttiComm_t comm) {
  return submit(__func__, comm,
                {Kind::send, sendbuff, nullptr, count, datatype, tuttiSum, peer, nullptr, false, tag});
}

tuttiResult_t tuttiRecvTagged(void* recvbuff, size_t count, tuttiDataType_t datatype, int peer, int tag,
                              int* source, tuttiComm_t comm) {
  return submit(
      __func__, comm,
      {Kind::receive, nullptr, recvbuff, count, datatype, tuttiSum, peer, nullptr, false, tag, source});
}

tuttiResult_t tuttiBarrier(tuttiComm_t comm) {
  return tutti::api::as_group(__func__, [&] { defer(comm, tutti::api::barrier_on(*tuttiComm::Use(comm))); });
}
