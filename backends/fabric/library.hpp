// Loads libfabric. Linking it would cost every daemon 0.2 s, and its signal handlers, although most
// have no peers. These few functions are all that is not called through an object's own table.
// Any thread may call them.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <memory>
#include <string>

namespace offramp::backends::fabric {

struct Library {
  decltype(&fi_version) version;
  decltype(&fi_getinfo) getinfo;
  decltype(&fi_dupinfo) dupinfo;
  decltype(&fi_freeinfo) freeinfo;
  decltype(&fi_fabric) fabric;
  decltype(&fi_strerror) strerror;
};

// The file that OFFRAMP_LIBFABRIC names, or the system's. It is never unloaded. Throws Error.
const Library& library();

// Of a libfabric error code, of either sign.
std::string reason_for(ssize_t code);

// Throws "cannot <what>: <reason>" if code is negative.
void check(ssize_t code, const std::string& what);

struct FreeInfo {
  void operator()(fi_info* info) const { library().freeinfo(info); }
};
using InfoList = std::unique_ptr<fi_info, FreeInfo>;

// What can do the transport's work, from one provider or, if that is empty, from all. May be null.
InfoList find_offers(const std::string& provider);

struct Close {
  template <class Object>
  void operator()(Object* object) const {
    fi_close(&object->fid);
  }
};
template <class Object>
using Owned = std::unique_ptr<Object, Close>;

}  // namespace offramp::backends::fabric
