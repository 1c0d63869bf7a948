#include "daemon/server/doorway.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "proto/beacon.hpp"

namespace offramp::server {
namespace {

constexpr std::chrono::milliseconds look_for_keys(50);

std::string door_name(core::RunId run, const char* kind) {
  return fmt::format("{}.{:016x}.{}", proto::beacon_name, run, kind);
}

template <typename T>
std::string_view raw_bytes(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// Whole, or not at all.
void put_private(const output::Path& path, std::string_view bytes) {
  std::string temporary = path.string() + ".XXXXXX";
  os::Fd file(mkostemp(temporary.data(), O_CLOEXEC));
  if (!file) throw os_error("create " + path.string());
  if (write(file.get(), bytes.data(), bytes.size()) == std::ssize(bytes) &&
      ::close(file.release()) == 0 && std::rename(temporary.c_str(), path.c_str()) == 0) {
    return;
  }
  const int code = errno;
  unlink(temporary.c_str());
  throw os_error("write " + path.string(), code);
}

// Empty if there is none, or it is another user's.
std::string get_private(const output::Path& path) {
  const os::Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0 || status.st_uid != geteuid() ||
      std::cmp_greater(status.st_size, proto::max_peer_message_bytes)) {
    return {};
  }
  std::string bytes(status.st_size, '\0');
  os::read_at(file.get(), 0, std::as_writable_bytes(std::span(bytes)), path.string());
  return bytes;
}

}  // namespace

Doorway::Doorway(core::RunId run, const config::Config& config) : run_(run) {
  for (const config::Output& output : config.outputs) directories_.insert(output.directory);
}

void Doorway::put_in_all(const std::string& name, std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  if (is_closed_) return;
  for (const output::Path& directory : directories_) put_private(directory / name, bytes);
}

void Doorway::light() {
  for (const output::Path& directory : directories_)
    unlink((directory / door_name(run_, "keys")).c_str());
  proto::Beacon beacon{
      .run = run_, .host = proto::host_identity(), .address = proto::local_address()};
  std::string_view(proto::job_name()).copy(beacon.job.data(), beacon.job.size() - 1);
  put_in_all(proto::beacon_name, raw_bytes(beacon));
}

std::optional<std::uint64_t> Doorway::find_knock() const {
  for (const output::Path& directory : directories_) {
    const std::string knock = get_private(directory / door_name(run_, "knock"));
    std::uint64_t host = 0;
    if (knock.size() != sizeof host) continue;
    std::memcpy(&host, knock.data(), sizeof host);
    return host;
  }
  return std::nullopt;
}

// The ticket, padded to its limit, and then the setup.
void Doorway::hand_out(const Keys& keys) {
  std::string bytes = peers::to_bytes(keys.ticket);
  bytes.resize(proto::max_ticket_bytes);
  const peers::Message setup = peers::to_letter(keys.setup);
  put_in_all(door_name(run_, "keys"), bytes.append(setup.begin(), setup.end()));
}

void Doorway::close() {
  const std::lock_guard lock(mutex_);
  is_closed_ = true;
  for (const output::Path& directory : directories_) {
    for (const char* kind : {"keys", "knock"}) unlink((directory / door_name(run_, kind)).c_str());
    // A leader that was cut off may find the next run's.
    std::array<std::uint64_t, 2> head{};
    const output::Path beacon = directory / proto::beacon_name;
    const os::Fd file(open(beacon.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (read(file.get(), head.data(), sizeof head) == sizeof head && head[1] == run_)
      unlink(beacon.c_str());
  }
}

std::optional<Keys> await_keys(const output::Path& directory, core::RunId run,
                               const std::atomic<bool>& is_given_up) {
  const output::Path knock = directory / door_name(run, "knock");
  std::string bytes;
  while (!is_given_up && (bytes = get_private(directory / door_name(run, "keys"))).empty()) {
    if (access(knock.c_str(), F_OK) != 0) put_private(knock, raw_bytes(proto::host_identity()));
    std::this_thread::sleep_for(look_for_keys);
  }
  unlink(knock.c_str());
  if (bytes.size() <= proto::max_ticket_bytes) return std::nullopt;
  return Keys{peers::read_ticket(std::string_view(bytes).substr(0, proto::max_ticket_bytes)),
              peers::read_setup({bytes.begin() + proto::max_ticket_bytes, bytes.end()}).value()};
}

}  // namespace offramp::server
