#include "daemon/os/directory_lock.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <thread>

#include "daemon/os/error.hpp"

namespace offramp::os {
namespace {

// Two bytes of the file are locked apart.
constexpr off_t writing_byte = 0;
constexpr off_t alive_byte = 1;
// For a daemon to notice that its ranks have just died.
constexpr double grace_s = 1;

// Locks of the open file, not of the process, so that one daemon's runs exclude each other too.
int control(const Fd& file, int command, short type, off_t first, off_t count,
            short* found = nullptr) {
  struct flock range {};
  range.l_type = type;
  range.l_start = first;
  range.l_len = count;
  const int error = fcntl(file.get(), command, &range) == 0 ? 0 : errno;
  if (found != nullptr) *found = range.l_type;
  return error;
}

// The last holder removes the file, perhaps after we opened it.
bool is_still_named(const Fd& file, const std::filesystem::path& path) {
  struct stat opened {};
  struct stat named {};
  return fstat(file.get(), &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

std::string read_holder(const Fd& file) {
  std::array<char, 512> text{};
  const ssize_t size = pread(file.get(), text.data(), text.size(), 0);
  return size > 0 ? std::string(text.data(), size) : "another run";
}

}  // namespace

std::optional<std::string> DirectoryLock::holder_of(const std::filesystem::path& directory) {
  const std::filesystem::path path = directory / file_name;
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  if (!file && (errno == ENOENT || errno == ENOTDIR)) return std::nullopt;
  if (!file) throw os_error("open " + path.string());
  short found = F_WRLCK;
  if (control(file, F_OFD_GETLK, F_WRLCK, writing_byte, 1, &found) != 0) {
    return fmt::format("{}, for all that can be told without locks. If that has ended, remove {}",
                       read_holder(file), path.string());
  }
  return found == F_UNLCK ? std::nullopt : std::optional(read_holder(file));
}

DirectoryLock::DirectoryLock(const std::filesystem::path& directory, const std::string& holder,
                             double timeout_s)
    : path_(directory / file_name) {
  const double start_s = now_s();
  while (true) {
    Fd file(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666));
    if (!file) throw os_error("write to the output directory " + directory.string());
    const int error = control(file, F_OFD_SETLK, F_WRLCK, writing_byte, 2);
    const bool is_taken = error == EAGAIN || error == EACCES;
    if (!is_taken && is_still_named(file, path_)) {
      is_effective_ = error == 0;
      if (ftruncate(file.get(), 0) != 0 ||
          pwrite(file.get(), holder.data(), holder.size(), 0) < 0) {
        const int code = errno;
        unlink(path_.c_str());
        throw os_error("write to the output directory " + directory.string(), code);
      }
      file_ = std::move(file);
      return;
    }
    short alive = F_WRLCK;
    control(file, F_OFD_GETLK, F_WRLCK, alive_byte, 1, &alive);
    if (now_s() - start_s > (alive == F_UNLCK ? timeout_s + grace_s : grace_s)) {
      throw Error(
          Status::storage,
          fmt::format("the output directory {} is in use by {}{}. Wait for it to end, or "
                      "choose another directory",
                      directory.string(), read_holder(file),
                      alive == F_UNLCK ? ", whose last steps are still being written" : ""));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

bool DirectoryLock::is_held() const {
  return file_ && is_still_named(file_, path_);
}

DirectoryLock::~DirectoryLock() {
  if (is_held()) unlink(path_.c_str());
}

bool DirectoryLock::is_free(const std::filesystem::path& directory) {
  const Fd file(
      open((directory / file_name).c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  if (!file) return errno == ENOENT;
  short found = F_WRLCK;
  return control(file, F_OFD_GETLK, F_WRLCK, writing_byte, 1, &found) == 0 && found == F_UNLCK;
}

void DirectoryLock::mark_draining() const {
  control(file_, F_OFD_SETLK, F_UNLCK, alive_byte, 1);
}

}  // namespace offramp::os
