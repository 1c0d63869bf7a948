// Real nodes in hwloc's synthetic form, with Linux's numbers: all first threads, and then their
// siblings.
#pragma once

namespace offramp::machines {

// 2 × AMD EPYC 7763 with NPS4: 8 NUMA domains of 16 cores, 8 cores to a cache.
inline constexpr const char* epyc = "package:2 numa:4 l3:2 core:8 pu:2(indexes=2*128:1*2)";
// 2 × Intel Xeon 8480+ with SNC4: 8 NUMA domains of 14 cores, below their package's cache.
inline constexpr const char* xeon = "package:2 l3:1 numa:4 core:14 pu:2(indexes=2*112:1*2)";

}  // namespace offramp::machines
