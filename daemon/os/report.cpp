#include "daemon/os/report.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "daemon/os/error.hpp"

namespace offramp::os {
namespace {

struct flock whole_file() {
  struct flock range {};
  range.l_type = F_WRLCK;
  return range;
}

}  // namespace

Report::~Report() {
  if (file_) unlink(path_.c_str());
}

void Report::begin() {
  const std::lock_guard lock(mutex_);
  create();
}

void Report::finish(const std::string& outcome) {
  const std::lock_guard lock(mutex_);
  create();
  append(std::exchange(file_, {}), outcome);
}

// It gets its name last, so that nobody sees it before it is locked.
void Report::create() {
  if (has_begun_) return;
  const std::string temporary = path_.string() + ".tmp";
  Fd file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!file) throw os_error("write " + path_.string());
  struct flock range = whole_file();
  fcntl(file.get(), F_OFD_SETLK, &range);  // without locks, the outcome is still worth having
  append(file, head_);
  if (rename(temporary.c_str(), path_.c_str()) != 0) throw os_error("write " + path_.string());
  file_ = std::move(file);
  has_begun_ = true;
}

// NFS shows other nodes only what has been synced or closed.
void Report::append(const Fd& file, const std::string& text) const {
  const std::string line = text + '\n';
  errno = ENOSPC;  // the cause of a short write
  if (write(file.get(), line.data(), line.size()) != std::ssize(line) ||
      fdatasync(file.get()) != 0) {
    throw os_error("write " + path_.string());
  }
}

bool Report::is_locked(const std::filesystem::path& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct flock range = whole_file();
  return fcntl(file.get(), F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

}  // namespace offramp::os
