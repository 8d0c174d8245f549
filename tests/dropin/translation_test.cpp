#include "src/nccl/translation.hpp"

#include <gmock/gmock.h>

#include <sstream>

#include "tutti/detail/core/error.hpp"

namespace tutti::nccl {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

using Ports = std::vector<RdmaPort>;
Ports server() { return {{"mlx5_0", "1"}, {"mlx5_1", "1"}, {"mlx5_1", "2"}, {"mlx5_10", "1"}}; }

// `settings` are assignments with spaces between them.
Translation translated(const std::string& settings, const Ports& ports = server()) {
  Variables variables;
  std::istringstream words(settings);
  for (std::string word; words >> word;) variables.add(word);
  return translate(variables, ports);
}

using Cases = std::initializer_list<std::pair<const char*, const char*>>;

void expect_defaults(Cases cases, const Ports& ports = server()) {
  for (const auto& [settings, expected] : cases) {
    const Translation translation = translated(settings, ports);
    std::string text;
    for (const auto& [name, given] : translation.defaults)
      text += (text.empty() ? "" : " ") + name + "=" + given.value;
    EXPECT_EQ(text, expected) << settings;
    EXPECT_THAT(translation.warnings, ElementsAre()) << settings;
  }
}

TEST(Translation, OfAlgorithms) {
  expect_defaults({
      {"NCCL_ALGO=Ring", "TUTTI_ALGO=ring"},
      {"NCCL_ALGO=TREE,Ring,NVLS", "TUTTI_ALGO=ring,tree"},
      {"NCCL_ALGO=^NVLS", ""},
      {"NCCL_ALGO=^NVLS,Tree", ""},
      {"NCCL_ALGO=CollnetDirect,NVLSTree,PAT", ""},
      {"NCCL_ALGO=allgather:^pat,tree;ring", "TUTTI_ALGO=ring"},
      {"NCCL_ALGO=tree;ReduceScatter:ring,pat", "TUTTI_ALGO=tree,reducescatter:ring"},
      {"NCCL_ALGO=allreduce:tree,ring", "TUTTI_ALGO=allreduce:ring,allreduce:tree"},
      {"NCCL_ALGO=allreduce:^tree", ""},
      {"NCCL_ALGO=allreduce:tree", "TUTTI_REPRODUCIBLE=1"},
      {"NCCL_ALGO=\"ring;AllReduce:Tree\"", "TUTTI_REPRODUCIBLE=1"},
      {"NCCL_ALGO=allreduce:tree TUTTI_REPRODUCIBLE=0", "TUTTI_ALGO=allreduce:tree"},
      {"NCCL_ALGO=Ring TUTTI_REPRODUCIBLE=1", ""},
      {"NCCL_ALGO=Ring TUTTI_ALGO=direct", ""},
  });
}

TEST(Translation, OfTransports) {
  expect_defaults({
      {"NCCL_P2P_DISABLE=0 NCCL_P2P_LEVEL=NVL NCCL_IB_DISABLE=false", ""},
      {"NCCL_P2P_DISABLE=1", "TUTTI_TRANSPORT=cuda_pinned,shm,rdma,tcp"},
      {"NCCL_P2P_LEVEL=LOC NCCL_IB_DISABLE=1", "TUTTI_TRANSPORT=cuda_pinned,shm,tcp"},
      {"NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1", "TUTTI_TRANSPORT=^cuda_ipc,shm"},
      {"NCCL_SHM_DISABLE=1 NCCL_IB_DISABLE=True", "TUTTI_TRANSPORT=^rdma,shm"},
      {"NCCL_NET=Socket", "TUTTI_TRANSPORT=^rdma"},
      {"NCCL_NET=IB", "TUTTI_TRANSPORT=^tcp"},
      {"NCCL_SHM_DISABLE=1 TUTTI_TRANSPORT=shm", ""},
  });
}

TEST(Translation, OfRdmaPorts) {
  expect_defaults({
      {"NCCL_IB_HCA=mlx5_1", "TUTTI_RDMA_DEVICE=mlx5_1:1,mlx5_1:2,mlx5_10:1"},
      {"NCCL_IB_HCA==mlx5_1", "TUTTI_RDMA_DEVICE=mlx5_1:1,mlx5_1:2"},
      {"NCCL_IB_HCA==mlx5_0:1,mlx5_1:2", "TUTTI_RDMA_DEVICE=mlx5_0:1,mlx5_1:2"},
      {"NCCL_IB_HCA=^mlx5_1", "TUTTI_RDMA_DEVICE=mlx5_0:1"},
      {"NCCL_IB_HCA=^=mlx5_1:1,mlx5_0", "TUTTI_RDMA_DEVICE=mlx5_1:2,mlx5_10:1"},
      {"NCCL_IB_HCA=other TUTTI_RDMA_DEVICE=mlx5_0", ""},
      {"NCCL_IB_GID_INDEX=3", "TUTTI_RDMA_GID=3"},
      {"NCCL_IB_GID_INDEX=-1 NCCL_IB_TC=-1", ""},
      {"NCCL_IB_TC=106 NCCL_IB_SL=3 NCCL_IB_PKEY=2", "TUTTI_RDMA_PKEY=2 TUTTI_RDMA_SL=3 TUTTI_RDMA_TC=106"},
      {"NCCL_IB_GID_INDEX=0x1f", "TUTTI_RDMA_GID=31"},
  });
  expect_defaults({{"NCCL_IB_HCA=mlx5", ""}}, {});
  EXPECT_EQ(translated("NCCL_IB_HCA=other").defaults["TUTTI_TRANSPORT"].value, "^rdma");
}

TEST(Translation, OfTheTimeoutIsNcclsTotalWaitWithinTuttisRange) {
  expect_defaults({
      {"NCCL_IB_TIMEOUT=20", "TUTTI_NET_TIMEOUT=30.06"},
      {"NCCL_IB_TIMEOUT=22", "TUTTI_NET_TIMEOUT=120.3"},
      {"NCCL_IB_RETRY_CNT=3", "TUTTI_NET_TIMEOUT=12.88"},
      {"NCCL_IB_TIMEOUT=18 NCCL_IB_RETRY_CNT=13", "TUTTI_NET_TIMEOUT=13.96"},
      {"NCCL_IB_TIMEOUT=14", "TUTTI_NET_TIMEOUT=1"},
      {"NCCL_IB_RETRY_CNT=0", "TUTTI_NET_TIMEOUT=1"},
      {"NCCL_IB_TIMEOUT=31", "TUTTI_NET_TIMEOUT=600"},
      {"NCCL_IB_TIMEOUT=0", "TUTTI_NET_TIMEOUT=600"},
      {"NCCL_IB_TIMEOUT=5000 NCCL_IB_RETRY_CNT=0", "TUTTI_NET_TIMEOUT=600"},
      {"NCCL_IB_TIMEOUT=-1", ""},
      {"NCCL_IB_TIMEOUT=22 TUTTI_NET_TIMEOUT=5", ""},
  });
}

TEST(Translation, OfTheRest) {
  expect_defaults({
      {"NCCL_SOCKET_IFNAME=^=docker0,lo NCCL_HOSTID=b", "TUTTI_HOSTID=b TUTTI_SOCKET_IFNAME=^=docker0,lo"},
      {"NCCL_GRAPH_MIXING_SUPPORT=0", "TUTTI_GRAPH_MIXING=0"},
      {"NCCL_GRAPH_MIXING_SUPPORT=1", ""},
      {"NCCL_DEBUG=info", "TUTTI_DEBUG=1"},
      {"NCCL_DEBUG=WARN NCCL_PROTO=^LL128 NCCL_MAX_NCHANNELS=1 NCCL_NVLS_ENABLE=0 NCCL_NET_PLUGIN=none", ""},
  });
}

TEST(Translation, WarnsOfWhatIsLost) {
  for (const auto& [settings, words] :
       Cases{{"NCCL_NET_PLUGIN=ofi", "no network plugin"},
             {"NCCL_NET=Libfabric", "no network plugin"},
             {"NCCL_COMM_ID=127.0.0.1:5000", "NCCL_COMM_ID"},
             {"NCCL_IB_HCA=other", "none of this host's active RDMA ports"},
             {"NCCL_ALGO=rnig", "\"rnig\" is not known"},
             {"NCCL_ALGO=allreduce:tree TUTTI_ALGO=ring", "may depend on size"}}) {
    EXPECT_THAT(translated(settings).warnings, ElementsAre(HasSubstr(words)));
  }
}

TEST(Translation, RefusesBadValues) {
  for (const auto& bad : Cases{{"NCCL_IB_GID_INDEX=3x", "NCCL_IB_GID_INDEX is \"3x\""},
                               {"NCCL_IB_TIMEOUT=22s", "NCCL_IB_TIMEOUT is \"22s\""},
                               {"NCCL_MAX_CTAS=4294967297", "NCCL_MAX_CTAS is"},
                               {"NCCL_COMM_BLOCKING=often", "NCCL_COMM_BLOCKING is \"often\""}}) {
    EXPECT_THAT([&] { translated(bad.first); }, testing::ThrowsMessage<Error>(HasSubstr(bad.second)));
  }
}

TEST(ConfFile, IsReadAsPeopleSaveIt) {
  Variables variables;
  variables.add("NCCL_DEBUG=WARN");
  std::istringstream file(
      "\xEF\xBB\xBFNCCL_ALGO=Ring\r\n# NCCL_NET=IB\r\n\r\n  export NCCL_IB_HCA = \"=mlx5_0\"  # the fast "
      "one\r\n"
      "NCCL_DEBUG=INFO\nnonsense\nNCCL_HOSTID=a#b");
  variables.read(file);
  EXPECT_EQ(variables.text("NCCL_ALGO"), "Ring");
  EXPECT_EQ(variables.text("NCCL_NET"), "");
  EXPECT_EQ(variables.text("NCCL_IB_HCA"), "=mlx5_0");
  EXPECT_EQ(variables.text("NCCL_DEBUG"), "WARN");
  EXPECT_EQ(variables.text("NCCL_HOSTID"), "a#b");
}

}  // namespace
}  // namespace tutti::nccl
