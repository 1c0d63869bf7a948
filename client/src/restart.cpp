// The calls that read stored steps back. The daemon reads the file.
#include <cinttypes>

#include "client/src/run.hpp"
#include "client/src/slabs.hpp"

using namespace offramp;
using namespace offramp::client;

namespace {

// A variable in a stored step.
class Source {
 public:
  int find(const char* call, Run* run, const char* output, std::int64_t step, const char* name) {
    OFFRAMP_TRY(enter(run, call));
    if (name == nullptr) return fail_null(call, "name");
    constexpr std::string_view counts = "_offramp/counts/";
    std::string_view variable = name;
    if (variable.starts_with(counts)) variable.remove_prefix(counts.size());
    OFFRAMP_TRY(check_name("variable name", name, proto::path_fault(variable)));
    OFFRAMP_TRY(find_output(*run, output, output_));
    channel_ = &run->channel;
    step_ = step;
    name_ = name;
    OFFRAMP_TRY(channel_->insist([&](auto& builder) {
      return wire::CreateRead(builder, output_, step, channel_->text(name));
    }));
    const auto* stored = channel_->answer().body_as_Stored();
    if (stored == nullptr || stored->shape()->size() > shape.size()) return channel_->unexpected();
    type = static_cast<Type>(stored->type());
    ndims = static_cast<int>(stored->shape()->size());
    std::copy(stored->shape()->begin(), stored->shape()->end(), shape.begin());
    return OFFRAMP_OK;
  }

  // The box lies within the shape.
  int read(Type as, const Dims& box_start, const Dims& box_count, void* data) {
    auto* to = static_cast<char*>(data);
    return for_each_slab(
        ndims, box_start, box_count, size_of(as),
        [&](const Dims& at, const Dims& part) { return read_slab(as, at, part, to); });
  }

  Type type = Type::float64;
  int ndims = 0;
  Dims shape{};

 private:
  int read_slab(Type as, const Dims& at, const Dims& part, char*& to) {
    const auto size = static_cast<std::size_t>(ndims);
    OFFRAMP_TRY(channel_->insist([&](auto& builder) {
      return wire::CreateRead(builder, output_, step_, channel_->text(name_),
                              static_cast<std::uint8_t>(as), builder.CreateVector(at.data(), size),
                              builder.CreateVector(part.data(), size));
    }));
    const Descriptor slab = channel_->take_descriptor();
    const std::int64_t size_bytes = array_bytes(as, {part.data(), size});
    if (pread(slab.get(), to, size_bytes, 0) != size_bytes) {
      return fail(OFFRAMP_ERR_MEMORY, "variable '%s': cannot take its values from the daemon: %s",
                  name_, slab.get() < 0 ? "too many open files" : std::strerror(errno));
    }
    to += size_bytes;
    return OFFRAMP_OK;
  }

  Channel* channel_ = nullptr;
  std::uint32_t output_ = 0;
  std::int64_t step_ = 0;
  const char* name_ = nullptr;
};

int fail_type(const char* call, const char* name, Type stored, const char* wanted) {
  return fail(OFFRAMP_ERR_ARGUMENT, "%s: variable '%s' is stored as %s, and cannot be read as %s",
              call, name, name_of(stored), wanted);
}

}  // namespace

int offramp_last_step(offramp_run* run, const char* output, int64_t* step, double* time) {
  OFFRAMP_TRY(enter(run, __func__));
  if (step == nullptr) return fail_null(__func__, "step");
  std::uint32_t index = 0;
  OFFRAMP_TRY(find_output(*run, output, index));
  OFFRAMP_TRY(
      run->channel.insist([&](auto& builder) { return wire::CreateAskLastStep(builder, index); }));
  const auto* stored = run->channel.answer().body_as_Stored();
  if (stored == nullptr) return run->channel.unexpected();
  *step = stored->step();
  if (time != nullptr) *time = stored->time();
  return OFFRAMP_OK;
}

int offramp_inquire_stored(offramp_run* run, const char* output, int64_t step, const char* name,
                           offramp_info* info) {
  OFFRAMP_TRY(clear_info(__func__, "offramp_info", info));
  Source source;
  OFFRAMP_TRY(source.find(__func__, run, output, step, name));
  info->type = static_cast<offramp_type>(source.type);
  std::copy_n(source.shape.begin(), source.ndims, info->count);
  if (source.type != Type::text) {
    info->ndims = source.ndims;
    std::copy_n(source.shape.begin(), source.ndims, info->shape);
  }
  return OFFRAMP_OK;
}

int offramp_read(offramp_run* run, const char* output, int64_t step, const char* name,
                 offramp_type type, int ndims, const int64_t* start, const int64_t* count,
                 void* data) {
  Source source;
  OFFRAMP_TRY(source.find(__func__, run, output, step, name));
  if (!is_type(raw(type))) return fail_type(__func__, name, source.type, "an unknown type");
  if (type == OFFRAMP_TEXT || source.type == Type::text) {
    return fail_type(__func__, name, source.type, "that type: text needs offramp_read_text");
  }
  Dims box_start{};
  Dims box_count{};
  OFFRAMP_TRY(take_box(__func__, name, source.shape, source.ndims, ndims, start, count, box_start,
                       box_count));
  if (data == nullptr && std::count(box_count.begin(), box_count.begin() + ndims, 0) == 0)
    return fail_null(__func__, "data");
  return source.read(static_cast<Type>(type), box_start, box_count, data);
}

int offramp_read_text(offramp_run* run, const char* output, int64_t step, const char* name,
                      char* text, size_t capacity_bytes) {
  Source source;
  OFFRAMP_TRY(source.find(__func__, run, output, step, name));
  if (text == nullptr) return fail_null(__func__, "text");
  if (source.type != Type::text) return fail_type(__func__, name, source.type, "text");
  const auto length = static_cast<std::size_t>(source.shape[0]);
  if (length >= capacity_bytes) {
    return fail(OFFRAMP_ERR_ARGUMENT,
                "offramp_read_text: variable '%s' needs %zu bytes, but the capacity is %zu", name,
                length + 1, capacity_bytes);
  }
  text[length] = '\0';
  return source.read(Type::text, {}, source.shape, text);
}

int offramp_resume(offramp_run* run, int64_t step) {
  OFFRAMP_TRY(enter(run, __func__));
  if (step < 0 || step == INT64_MAX) {
    return fail(OFFRAMP_ERR_ARGUMENT, "offramp_resume: no step has the number %" PRId64, step);
  }
  if (run->step >= 0) {
    return fail(OFFRAMP_ERR_STATE,
                "offramp_resume: it must come before the first step, but step %" PRId64
                " has begun",
                run->step);
  }
  return run->channel.tell(wire::CreateResume(run->channel.compose(), step));
}
