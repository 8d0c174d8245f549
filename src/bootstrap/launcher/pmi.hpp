// The launcher's own key-value store, by PMI's first wire protocol, as Hydra and `srun --mpi=pmi2` serve it.
#pragma once

#include "src/bootstrap/launcher/id_server.hpp"

namespace tutti::launcher {

// Every rank calls, one call at a time, and gets the id that rank 0 passed.
tuttiUniqueId share_by_pmi(const tuttiUniqueId& id, const JobRank& job_rank, const Settings& settings);

}  // namespace tutti::launcher
