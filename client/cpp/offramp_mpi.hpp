// Opens an offramp::Run on an MPI communicator.
#pragma once

#include <offramp_mpi.h>

#include "offramp.hpp"

namespace offramp {
inline namespace cpp1 {

// Collective over comm, which offramp does not use again. It throws on all ranks or on none.
[[nodiscard]] inline Run open_mpi(CString name, CString config_path, MPI_Comm comm) {
  offramp_run* run = nullptr;
  detail::check(offramp_open_mpi(&run, name.c_str(), config_path.c_str(), comm));
  return Run::adopt(run);
}

}  // namespace cpp1
}  // namespace offramp
