#include <spdlog/spdlog.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <random>

#include "daemon/config/load.hpp"
#include "daemon/config/size.hpp"
#include "daemon/server/log.hpp"
#include "daemon/server/server.hpp"
#include "daemon/server/translate.hpp"
#include "proto/names.hpp"

namespace offramp::server {
namespace {

using core::Violation;
using Json = nlohmann::ordered_json;

core::RunId new_run_id() {
  std::random_device device;
  return std::uniform_int_distribution<core::RunId>()(device);
}

// What the config says of variables that it does not declare. A slip in these would otherwise
// leave data out without a word.
std::set<std::string> patterns_to_match(const config::Config& config) {
  std::set<std::string> patterns;
  for (const config::Output& output : config.outputs) {
    for (std::string_view list = output.patterns; !list.empty();) {
      const std::string_view pattern = proto::take_item(list, '\n');
      if (pattern != "*" && !pattern.starts_with('!')) patterns.emplace(pattern);
    }
  }
  for (const auto& [name, lossy] : config.lossy_by_variable) patterns.insert(name);
  return patterns;
}

Json json_of(const core::Tally& tally) {
  Json steps;
  for (const StepState state :
       {StepState::durable, StepState::partial, StepState::skipped, StepState::failed}) {
    steps[name_of(state)] = tally[static_cast<std::size_t>(state)];
  }
  return steps;
}

std::string text_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

void Server::take_message(core::ClientId id, Client& client, const wire::Message& message) {
  const core::Asker asker{id, message.id()};
  Connection& connection = *connection_of(id);
  if (asker.question != 0) connection.note_question(asker.question);

  if (const auto* hello = message.body_as_Hello()) {
    client.is_greeted = hello->protocol() == proto::protocol_version;
    if (client.is_greeted) return connection.answer(asker.question);
    return connection.answer(
        asker.question, Status::daemon,
        fmt::format("the library speaks protocol {}, but offrampd {} (process {}) speaks {}: use "
                    "both from one installation",
                    hello->protocol(), OFFRAMP_VERSION, getpid(), proto::protocol_version));
  }
  if (!client.is_greeted) throw Violation{"it did not begin with the handshake"};

  if (std::optional<core::Event> event = to_event(id, message)) {
    if (!client.run) throw Violation{"it spoke of a run that it has not joined"};
    const auto run = runs_.find(*client.run);
    if (const auto* defined = std::get_if<core::event::Defined>(&*event);
        defined != nullptr && run != runs_.end()) {
      std::set<std::string>& unmatched = run->second.unmatched;
      if (unmatched.erase(defined->variable.name) == 0) {
        std::erase_if(unmatched, [&](const std::string& pattern) {
          return proto::selects(pattern, defined->variable.name);
        });
      }
    }
    feed(std::move(*event));
  } else if (const auto* part = message.body_as_ConfigPart()) {
    client.config_text += part->text()->string_view();
    if (client.config_text.size() > proto::max_config_bytes)
      throw Violation{"its config is too large"};
  } else if (const auto* open = message.body_as_Open()) {
    open_run(asker, client, *open);
  } else if (const auto* join = message.body_as_Join()) {
    join_run(asker, client, *join);
  } else if (const auto* last = message.body_as_AskLastStep()) {
    read_last_step(asker, client, last->output());
  } else if (const auto* read = message.body_as_Read()) {
    read_stored(asker, client, *read);
  } else if (message.body_as_AskStatus() != nullptr) {
    connection.answer(asker.question, Status::ok, status_json());
  } else if (message.body_as_Drain() != nullptr) {
    is_draining_ = true;
    client.drain_question = asker.question;
  } else if (asker.question != 0) {
    connection.answer(asker.question, Status::state,
                      "offrampd " OFFRAMP_VERSION " is too old for this call");
  } else {
    throw Violation{"it sent a message that this daemon does not know"};
  }
}

void Server::answer_by_job(core::Asker asker, Client& client, os::Workers::Job job) {
  if (std::exchange(client.has_job, true)) throw Violation{"it asked again before its answer"};
  workers_.submit([this, asker, job = std::move(job)]() -> os::Workers::Completion {
    os::Workers::Completion completion;
    const auto refuse = [&](Status status, const std::string& text) {
      completion = [this, asker, status, text] {
        spdlog::info("a request is refused: {}", text);
        if (Connection* connection = connection_of(asker.client)) {
          connection->answer(asker.question, status, text);
        }
      };
    };
    try {
      completion = job();
    } catch (const Error& error) {
      refuse(error.status(), error.what());
    } catch (const std::exception& error) {
      refuse(Status::storage, error.what());
    }
    return [this, asker, completion] {
      if (const auto found = clients_.find(asker.client); found != clients_.end()) {
        found->second.has_job = false;
      }
      completion();
    };
  });
}

void Server::open_run(core::Asker asker, Client& client, const wire::Open& open) {
  const std::uint32_t rank_count = open.size();
  if (client.run || rank_count < 1 || rank_count > proto::max_ranks) {
    throw Violation{"it opened a second run, or one with no ranks or too many"};
  }
  if (is_draining_) {
    return client.connection.answer(asker.question, Status::daemon,
                                    "offrampd has been told to leave, and takes no new run");
  }
  config::Sources sources{open.name()->str(),
                          open.config_path()->str(),
                          std::exchange(client.config_text, {}),
                          open.working_directory()->str(),
                          options_.environment,
                          options_.flags,
                          codecs_};
  for (const flatbuffers::String* variable : *open.environment()) {
    const std::string entry = variable->str();
    const std::size_t equals = entry.find('=');
    sources.environment.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  const std::string holder =
      fmt::format("run '{}' (process {} on {})", sources.run_name, client.pid, options_.node);

  answer_by_job(asker, client,
                [this, asker, rank_count, sources, holder]() -> os::Workers::Completion {
                  config::Config config = config::load(sources);
                  topology_.check(config.daemon.cpus);
                  for (auto& [path, notes] : config.description.objects) {
                    notes.is_variable = !path.empty() && !config.groups.contains(path);
                  }
                  const core::RunId id = new_run_id();
                  std::vector<std::string> warnings;
                  auto outputs = std::make_shared<output::RunOutputs>(
                      backends_, std::move(config), sources.run_name, id, holder, warnings);
                  return [=, this] {
                    adopt_run(asker, id, rank_count, outputs);
                    warn_once(id, warnings);
                  };
                });
}

void Server::adopt_run(core::Asker asker, core::RunId id, std::uint32_t rank_count,
                       std::shared_ptr<output::RunOutputs> outputs) {
  const config::Config& config = outputs->config();
  const config::Daemon& wanted = config.daemon;
  if (!settings_) {
    settings_ = wanted;
    spdlog::set_level(level_of(wanted.log_level));
    const std::size_t writers = std::max(wanted.cores, 1) + 1;
    workspace_bytes_ =
        std::min(writers * output::StepWriter::workspace_bytes, wanted.arena_bytes / 8);
    core_.emplace(core::Resources{wanted.arena_bytes - workspace_bytes_, writers});
    while (idle_writers_.size() < writers) {
      idle_writers_.push_back(std::make_shared<output::StepWriter>(backends_));
    }
  } else if (wanted.cores != settings_->cores || wanted.arena_bytes != settings_->arena_bytes ||
             wanted.cpus != settings_->cpus) {
    spdlog::warn(
        "run '{}' asks for cores = {} and arena = {}, but this daemon keeps cores = {}, "
        "arena = {} and its CPUs",
        outputs->name(), wanted.cores, config::format_size(wanted.arena_bytes), settings_->cores,
        config::format_size(settings_->arena_bytes));
  }
  spdlog::info("run '{}': {} rank{}, writing to {}; the arena is {}", outputs->name(), rank_count,
               rank_count == 1 ? "" : "s", config.outputs[0].directory.string(),
               config::format_size(settings_->arena_bytes));
  for (const std::string& note : wanted.overruled)
    spdlog::info("run '{}': {}", outputs->name(), note);
  core::RunPolicy policy = to_policy(outputs->name(), rank_count, config);
  runs_[id] = {.outputs = std::move(outputs), .unmatched = patterns_to_match(config)};
  feed(core::event::RunOpened{id, asker.client, std::move(policy)});

  Connection* connection = connection_of(asker.client);
  if (connection == nullptr) return feed(core::event::Gone{asker.client});
  clients_.at(asker.client).run = id;
  connection->send(asker.question,
                   [&](Builder& builder) { return wire::CreateOpened(builder, id); });
}

void Server::join_run(core::Asker asker, Client& client, const wire::Join& join) {
  const core::RunId id = join.run();
  if (client.has_joined || client.has_job || client.run.value_or(id) != id) {
    throw Violation{"it joined twice"};
  }
  Connection& connection = client.connection;
  if (!core_ || !core_->awaits(id, join.rank())) {
    return connection.answer(
        asker.question, Status::daemon,
        "the daemon has given up the run, since another rank could not open it");
  }
  os::Fd control_page;
  try {
    control_page = segments_.add_client(asker.client);
  } catch (const Error& error) {
    return connection.answer(asker.question, error.status(), error.what());
  }
  client.run = id;
  client.has_joined = true;
  Run& run = runs_.at(id);
  run.ranks.push_back(client.pid);
  feed(core::event::Joined{asker.client, id, join.rank()});

  const config::Config& config = run.outputs->config();
  send_config(connection, asker.question, config);
  const bool is_synchronous = config.daemon.cores == 0 && config.daemon.nodes == 0;
  connection.send(
      asker.question,
      [&](Builder& builder) {
        return wire::CreateJoinedDirect(builder, settings_->arena_bytes, is_synchronous,
                                        config.daemon.close_timeout_s, options_.log_path.c_str());
      },
      std::move(control_page));
}

std::shared_ptr<output::RunOutputs> Server::outputs_of(const Client& client) {
  const auto run = client.run ? runs_.find(*client.run) : runs_.end();
  if (run == runs_.end()) throw Violation{"it spoke of a run that it has not joined"};
  return run->second.outputs;
}

void Server::read_last_step(core::Asker asker, Client& client, std::uint32_t output) {
  answer_by_job(asker, client,
                [this, asker, output, outputs = outputs_of(client)]() -> os::Workers::Completion {
                  const core::Outcome last =
                      outputs->last_durable(output).value_or(core::Outcome{-1});
                  return [this, asker, last] { send_stored(asker, last, {}, {}); };
                });
}

void Server::read_stored(core::Asker asker, Client& client, const wire::Read& read) {
  const auto type = static_cast<Type>(read.type());
  std::optional<core::Box> box;
  std::int64_t size_bytes = 0;
  if (read.start() != nullptr && read.count() != nullptr) {
    box = {copy_of(*read.start()), copy_of(*read.count())};
    size_bytes = is_type(read.type()) ? array_bytes(type, box->count) : -1;
    if (size_bytes < 1 || size_bytes > proto::max_read_bytes ||
        box->start.size() != box->count.size()) {
      throw Violation{"it asked to read a box that is malformed or too large"};
    }
  }
  answer_by_job(
      asker, client,
      [this, asker, type, box, size_bytes, outputs = outputs_of(client), output = read.output(),
       step = read.step(), name = read.name()->str()]() -> os::Workers::Completion {
        const output::Path file = outputs->checked_file(output, step);
        output::StoredVariable variable;
        auto values = std::make_shared<os::Fd>();
        if (box) {
          *values = os::create_memfd("offramp-read", size_bytes);
          backends_.format.read(file, name, type, *box, os::Mapping(*values, size_bytes).bytes());
        } else {
          variable = backends_.format.inquire(file, name);
        }
        return [=, this] { send_stored(asker, {step}, variable, std::move(*values)); };
      });
}

void Server::send_stored(core::Asker asker, const core::Outcome& step,
                         const output::StoredVariable& variable, os::Fd values) {
  send(
      asker,
      [&](Builder& builder) {
        return wire::CreateStoredDirect(builder, step.step, step.time,
                                        static_cast<std::uint8_t>(variable.type), &variable.shape);
      },
      std::move(values));
}

std::string Server::status_json() const {
  constexpr std::size_t max_list_bytes = proto::max_message_bytes / 2;
  Json status{{"pid", getpid()},
              {"node", options_.node},
              {"version", OFFRAMP_VERSION},
              {"metrics_url", nullptr},
              {"log", options_.log_path},
              {"draining", is_draining_},
              {"cpus", placement_ ? Json(placement_->cpus) : Json()},
              {"low_priority", placement_ && placement_->is_low_priority},
              {"arena", nullptr},
              {"run_count", runs_.size()},
              {"runs", Json::array()}};
  if (!core_) return text_of(status);
  const core::Arena& arena = core_->arena();
  status["arena"] = {{"bytes", settings_->arena_bytes},
                     {"workspace_bytes", workspace_bytes_},
                     {"used_bytes", arena.used_bytes()},
                     {"peak_bytes", arena.peak_bytes()}};
  for (const core::RunStatus& run : core_->status()) {
    if (text_of(status["runs"]).size() > max_list_bytes) break;
    Json steps = json_of(run.tally);
    steps["pending"] = run.pending_steps;
    status["runs"].push_back(
        {{"name", run.name},
         {"id", fmt::format("{:016x}", run.id)},
         {"directory", runs_.at(run.id).outputs->config().outputs[0].directory.string()},
         {"ranks", run.rank_count},
         {"connected_ranks", run.connected_ranks},
         {"waiting_ranks", run.waiting_ranks},
         {"steps", steps},
         {"waits_for", run.waits_for}});
  }
  return text_of(status);
}

std::string Server::summary_json() const {
  return text_of({{"runs", run_count_},
                  {"steps", json_of(tally_)},
                  {"error", first_loss_.empty() ? Json() : Json(first_loss_)}});
}

}  // namespace offramp::server
