// Which provider and interface to use, of those that libfabric offers.
#pragma once

#include <rdma/fabric.h>

#include <map>
#include <string>

#include "daemon/peers/transport.hpp"

namespace offramp::backends::fabric {

// Each IP address of this host, as text, with its interface. By these a user may say "ib0" for
// what verbs calls "mlx5_0".
using Interfaces = std::map<std::string, std::string>;
Interfaces find_interfaces();

// The best of a list, which may be null. Touches nothing but its arguments. Throws an Error that
// says what there is to choose from.
fi_info& choose(fi_info* offers, const peers::NetworkChoice& choice, const Interfaces& interfaces);

// "tcp;ofi_rxm on lo".
std::string describe(const fi_info& offer);

}  // namespace offramp::backends::fabric
