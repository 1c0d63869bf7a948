#include "tests/unit/team/cluster.hpp"

#include <fmt/format.h>

#include "daemon/peers/letters.hpp"

namespace offramp::core {
namespace {

constexpr RunId run_id = 1;
constexpr ClientId client = 1;
constexpr std::int64_t columns = 1024;
constexpr double max_latency_s = 0.02;

}  // namespace

Cluster::Cluster(const Layout& layout, unsigned seed)
    : nodes(layout.nodes + layout.stagers), layout_(layout), random_(seed) {
  RunPolicy policy{"sim", layout.nodes};
  policy.outputs = {{.name = "sim",
                     .compresses = layout.compresses,
                     .compresses_on_node = layout.compresses_on_node}};
  policy.events = {{"all", Scope::barrier}, {"any", Scope::global}};
  policy.peer_timeout_s = timeout_s;
  policy.daemons_per_slot = layout.daemons_per_slot;
  policy.members.clear();
  for (MemberId member = 0; member < nodes.size(); ++member) {
    policy.members.push_back({fmt::format("n{}", member), member >= layout.nodes});
    nodes[member].core = std::make_unique<Core>(Resources{layout.arena_bytes, 2});
  }
  for (MemberId member = 0; member < nodes.size(); ++member) {
    policy.self = member;
    policy.own_ranks.assign(member < layout.nodes ? 1 : 0, member);
    feed(member, event::RunOpened{run_id, client, policy});
    if (member >= layout.nodes) continue;
    const std::uint64_t size_bytes = layout.rows(member) * columns * 8;
    feed(member, event::Joined{client, run_id, member});
    feed(member, event::Defined{client, {"u", Type::float64, 2}});
    feed(member, event::Ask{{client, 1}, Purpose::spare, 0, size_bytes, size_bytes, -1, 0, 0});
  }
}

void Cluster::at(double time_s, MemberId member, std::function<void()> deed) {
  agenda_.emplace(time_s, [this, member, deed = std::move(deed)] {
    if (nodes[member].is_dead) return;
    const double wake_s = nodes[member].stopped_until_s;
    now_s_ < wake_s ? at(wake_s, member, deed) : deed();
  });
}

void Cluster::soon(MemberId member, std::function<void()> deed) {
  at(now_s_ + random_s(max_latency_s), member, std::move(deed));
}

void Cluster::end_step(double at_s, std::uint32_t rank, std::int64_t step) {
  const std::vector<std::int64_t> extents{joined_extent,      columns, 0, 0,
                                          layout_.rows(rank), columns};
  at(at_s, rank, [=, this] { feed(rank, event::Blocks{client, step, 0, {{}}, extents, true}); });
}

void Cluster::signal(double at_s, std::uint32_t rank, const std::string& event) {
  at(at_s, rank, [=, this] { feed(rank, event::Signalled{client, event, -1}); });
}

void Cluster::flush(double at_s, std::uint32_t rank) {
  at(at_s, rank, [=, this] { feed(rank, event::Flush{{client, 2}, -1, true}); });
}

void Cluster::close(double at_s, std::uint32_t rank) {
  at(at_s, rank, [=, this] { feed(rank, event::Close{{client, 3}}); });
}

void Cluster::kill(double at_s, MemberId member) {
  agenda_.emplace(at_s, [=, this] { nodes[member].is_dead = true; });
}

void Cluster::stop(double at_s, MemberId member, double duration_s) {
  at(at_s, member, [=, this] { nodes[member].stopped_until_s = now_s_ + duration_s; });
}

void Cluster::run(double limit_s) {
  while (!agenda_.empty() && agenda_.begin()->first <= limit_s) {
    const auto next = agenda_.extract(agenda_.begin());
    now_s_ = next.key();
    next.mapped()();
  }
}

void Cluster::feed(MemberId member, Event event) {
  Node& node = nodes[member];
  for (const Action& action : node.core->handle(std::move(event), now_s_)) act(member, action);
  const std::optional<double> tick_s = node.core->next_tick_s();
  if (!tick_s || (node.tick_at_s > now_s_ && node.tick_at_s <= *tick_s + 1e-6)) return;
  at(node.tick_at_s = std::max(*tick_s, now_s_) + 1e-6, member, [this, member] {
    const std::optional<double> due_s = nodes[member].core->next_tick_s();
    if (due_s && (*due_s <= now_s_ || nodes[member].tick_at_s <= now_s_))
      feed(member, event::Tick{});
  });
}

void Cluster::act(MemberId member, const Action& action) {
  Node& node = nodes[member];
  if (const auto* send = std::get_if<action::Send>(&action)) return act(member, *send);
  if (const auto* work = std::get_if<action::Work>(&action)) return act(member, *work);
  if (const auto* proceed = std::get_if<action::Proceed>(&action)) return act(member, *proceed);
  if (const auto* publish = std::get_if<action::Publish>(&action)) return act(member, *publish);
  const auto later = [&](const Event& event) { soon(member, [=, this] { feed(member, event); }); };
  if (const auto* expose = std::get_if<action::Expose>(&action)) {
    later(event::Exposed{run_id, expose->epoch, expose->step->number});
  } else if (const auto* order = std::get_if<action::MakePlan>(&action)) {
    ++node.plan_count;
    later(event::Planned{run_id, order->file,
                         std::make_shared<const Plan>(make_plan(order->order, {}))});
  } else if (const auto* cancel = std::get_if<action::Cancel>(&action)) {
    soon(member, [this, member, id = cancel->task] { finish(member, id, {}, "cancelled"); });
  } else if (std::holds_alternative<action::CloseOutputs>(action)) {
    later(event::OutputsClosed{run_id});
  } else if (const auto* fire = std::get_if<action::Fire>(&action)) {
    node.fired.push_back(fmt::format("{} {}", fire->event, fire->rank.value_or(0)));
  } else if (const auto* answer = std::get_if<action::Answer>(&action)) {
    node.answer = *answer;
  } else if (const auto* ended = std::get_if<action::RunEnded>(&action)) {
    node.ended = *ended;
  } else if (const auto* dismissal = std::get_if<action::Dismiss>(&action)) {
    breaches.push_back(dismissal->reason);
  }
}

void Cluster::act(MemberId member, const action::Send& send) {
  nodes[member].partners.insert(send.neighbour);
  double& arrival_s = link_free_s_[{member, send.neighbour}];
  arrival_s = std::max({arrival_s, now_s_ + random_s(max_latency_s),
                        nodes[send.neighbour].stopped_until_s}) +
              1e-9;
  at(arrival_s, send.neighbour,
     [this, member, to = send.neighbour, letter = peers::to_letter(send.envelope)] {
       feed(to, event::Received{run_id, member, peers::from_letter(letter, nodes.size()).value()});
     });
}

Cluster::File& Cluster::file_of(const FileId& file) {
  return files_[{file.step, file.epoch, file.seat}];
}

Extent Cluster::write(MemberId member, const FileId& id, std::uint64_t address,
                      std::uint64_t size_bytes) {
  nodes[member].wrote_at_s.emplace(id.step, now_s_);
  File& file = file_of(id);
  if (file.is_published) breaches.emplace_back("a published file was written to");
  for (const Extent& other : file.extents) {
    if (address < other.address + other.size_bytes && other.address < address + size_bytes) {
      breaches.emplace_back("two writes overlap");
    }
  }
  return file.extents.emplace_back(Extent{address, size_bytes});
}

void Cluster::act(MemberId member, const action::Work& work) {
  nodes[member].tasks.emplace(work.id, work);
  soon(member, [this, member, id = work.id] { work_on(member, id); });
}

void Cluster::work_on(MemberId member, TaskId id) {
  const auto found = nodes[member].tasks.find(id);
  if (found == nodes[member].tasks.end()) return;
  const Task task = found->second.task;
  for (const Table& table : task.tables) {
    if (!nodes[table.member].is_dead && nodes[table.member].stopped_until_s <= now_s_) continue;
    return at(now_s_ + 0.1, member, [=, this] { work_on(member, id); });
  }
  if (const auto* carry = std::get_if<task::Carry>(&task.what)) {
    finish(member, id, {write(member, task.file, carry->address, carry->size_bytes)});
  } else if (const auto* part = std::get_if<task::Write>(&task.what); part == nullptr) {
    finish(member, id, {});
  } else if (part->address) {
    finish(member, id, {write(member, task.file, *part->address, part->part->bound_bytes)});
  } else {
    feed(member, event::Spooled{id, proto::page_bytes});
  }
}

void Cluster::act(MemberId member, const action::Proceed& proceed) {
  soon(member, [=, this] {
    const auto found = nodes[member].tasks.find(proceed.task);
    if (found == nodes[member].tasks.end()) return;
    finish(member, proceed.task,
           {proceed.crc32
                ? Extent{proceed.address, proto::page_bytes}
                : write(member, found->second.task.file, proceed.address, proto::page_bytes)},
           proceed.error);
  });
}

void Cluster::finish(MemberId member, TaskId id, std::vector<Extent> extents, std::string error) {
  const auto found = nodes[member].tasks.extract(id);
  if (found.empty()) return;
  const Task& task = found.mapped().task;
  event::Worked worked{id, {.error = std::move(error), .extents = std::move(extents)}};
  worked.outcome = {task.file.step, 0, StepState::failed};
  if (const auto* last = std::get_if<task::Finish>(&task.what);
      last && worked.result.error.empty()) {
    const std::vector<std::uint32_t>& missing = last->plan->step->missing_ranks;
    worked.outcome.state = missing.empty() ? StepState::durable : StepState::partial;
    worked.outcome.reason = fmt::format("{}", fmt::join(missing, " "));
    if (last->address && file_of(task.file).extents.size() != last->plan->parts.size()) {
      breaches.emplace_back("a file was finished before all its parts were written");
    }
  }
  feed(member, std::move(worked));
}

// As in Series, a step's first record stands.
void Cluster::act(MemberId member, const action::Publish& publish) {
  soon(member, [=, this] {
    event::Published published{run_id, publish.output, publish.seat, publish.outcomes};
    for (Outcome& outcome : published.outcomes) {
      file_of({0, outcome.step, outcome.epoch, publish.seat}).is_published = true;
      if (publish.seat.kind == Seat::Kind::apart) continue;
      outcome = manifest.emplace(outcome.step, outcome).first->second;
    }
    soon(member, [=, this] { feed(member, published); });
  });
}

}  // namespace offramp::core
