// A gateway's part in a live reader: it speaks for the reader to the run's Audience, and shows it
// the steps that come of that.
#include <fmt/format.h>

#include "daemon/analysis/refinery.hpp"
#include "daemon/operators/filters.hpp"
#include "daemon/peers/letters.hpp"
#include "daemon/server/server.hpp"

namespace offramp::server {
namespace {

using Completion = os::Workers::Completion;
using Asked = core::message::Request::Kind;
using Told = core::message::Reply::Kind;

constexpr std::uint8_t slow_default = 0;  // as offramp_when_slow
constexpr std::uint8_t slow_block = 2;

std::string inputs_for(const config::Config& config, const core::message::Request& wish) {
  return operators::inputs_of(config, analysis::filters_for_reader(config, wish.filters),
                              wish.patterns);
}

}  // namespace

Session* Server::session_of(core::ClientId id) {
  const auto found = clients_.find(id);
  return found != clients_.end() ? found->second.session.get() : nullptr;
}

void Server::request(core::RunId run, core::ClientId reader, core::message::Request asked) {
  const Visit& visit = visits_.at(run);
  asked.reader = reader;
  if (visit.self == 0) return feed(core::event::Requested{run, 0, std::move(asked)});
  try {
    network_.send(run, 0, peers::to_letter(asked));
  } catch (const Error& error) {
    give_up_writer(reader, error.what());
  }
}

void Server::introduce_reader(core::ClientId id) {
  Session& session = *session_of(id);
  const Visit& visit = visits_.at(session.run);
  if (visit.config == nullptr) return;
  session.heard_s = os::now_s();
  session.wish.inputs = inputs_for(*visit.config, session.wish);
  session.wish.blocks = session.when_slow == slow_default
                            ? visit.config->stream.when_slow == config::WhenSlow::block
                            : session.when_slow == slow_block;
  if (visit.contacts != nullptr) {
    session.remote = std::make_shared<reading::Remote>(
        reading::Remote{visit.contacts, visit.config->daemon.peer_timeout_s});
    session.wish.address = visit.contacts->transport().address();
  }
  request(session.run, id, session.wish);
}

void Server::push_filters(core::Asker asker, const std::string& filters) {
  Session& session = *session_of(asker.client);
  core::message::Request pushed{
      .kind = Asked::push, .patterns = session.wish.patterns, .filters = filters};
  pushed.inputs = inputs_for(*visits_.at(session.run).config, pushed);
  if (session.verdict) return connection_of(asker.client)->answer(asker.question);
  session.push_question = asker.question;
  request(session.run, asker.client, pushed);
}

void Server::let_go(core::ClientId id, Session& session) {
  session.desk.clear();
  if (std::exchange(session.has_lease, false)) feed(core::event::Unlease{id});
}

void Server::take_next(core::Asker asker, const wire::Next& next) {
  Session& session = *session_of(asker.client);
  if (session.desk.is_open() && session.desk.serial() != next.serial()) {
    if (next.wants()) send_parcel(asker, session.desk.shown(asker.question));
    return;
  }
  const bool was_open = session.desk.is_open();
  if (was_open) let_go(asker.client, session);
  if (next.wants()) session.question = asker.question;
  if (session.verdict && !session.has_asked) {
    if (next.wants()) answer_reader(asker.client, *session.verdict);
  } else if (next.wants() && !std::exchange(session.has_asked, true)) {
    request(session.run, asker.client, {Asked::want});
  } else if (was_open) {
    request(session.run, asker.client, {Asked::release});
  }
}

void Server::answer_reader(core::ClientId id, const core::message::Reply& reply) {
  Session& session = *session_of(id);
  session.has_asked = false;
  if (session.question == 0) return;
  connection_of(id)->answer(std::exchange(session.question, 0), reply.status, reply.text,
                            static_cast<std::int64_t>(reply.skipped_count));
}

void Server::give_up_writer(core::ClientId id, const std::string& reason) {
  const Session* session = session_of(id);
  if (session == nullptr) return;
  take_reply(session->run, {Told::end, id, session->is_welcome ? Status::daemon : Status::not_found,
                            "the writer is lost: " + reason, session->offer.skipped_count});
}

void Server::take_reply(core::RunId run, const core::message::Reply& reply) {
  const core::ClientId id = reply.reader;
  Session* session = session_of(id);
  if (session == nullptr || session->run != run || session->verdict) return;
  session->heard_s = os::now_s();
  if (reply.kind == Told::beat) return;
  if (reply.kind != Told::step && session->push_question != 0) {
    connection_of(id)->answer(std::exchange(session->push_question, 0));
  }
  if (reply.kind == Told::welcome && session->is_welcome) return;
  session->is_welcome |= reply.kind == Told::welcome;
  if (reply.kind == Told::end) {
    session->verdict = reply;
    if (session->remote != nullptr) session->remote->control->cancel();
    if (session->is_welcome) {
      send({id, 0}, [&](Builder& builder) {
        return wire::CreateFault(builder, static_cast<int>(reply.status),
                                 builder.CreateString(fit_text(reply.text)),
                                 static_cast<std::int64_t>(reply.skipped_count));
      });
    }
  }
  if (reply.kind != Told::step || reply.status != Status::ok) return answer_reader(id, reply);
  if (!session->has_asked) return;

  session->offer = reply;
  for (const core::Share& share : reply.shares) {
    if (share.holding != nullptr) session->holdings[share.member] = share.holding;
  }
  if (std::ranges::count(reply.shares, visits_.at(run).self, &core::Share::member) > 0) {
    feed(core::event::Lease{id, run, reply.channel, reply.step});
  } else {
    list_offer(id, nullptr);
  }
}

void Server::act(core::action::Leased& leased) {
  Session* session = session_of(leased.reader);
  if (session == nullptr) return feed(core::event::Unlease{leased.reader});
  session->has_lease = true;
  if (leased.edition == nullptr) return refuse_offer(leased.reader, "this node no longer has it");
  list_offer(leased.reader, leased.edition);
}

void Server::refuse_offer(core::ClientId id, const std::string& reason) {
  Session& session = *session_of(id);
  let_go(id, session);
  session.offer.status = Status::partial;
  session.offer.text =
      fmt::format("step {} cannot be given to this reader: {}", session.offer.step, reason);
  answer_reader(id, session.offer);
}

// The last catalogue holds while the members' blocks stay the same.
void Server::list_offer(core::ClientId id, const std::shared_ptr<const core::Step>& own) {
  Session& session = *session_of(id);
  core::Holdings holdings;
  for (const core::Share& share : session.offer.shares)
    holdings.emplace_back(share.member, session.holdings[share.member]);
  if (std::ranges::any_of(holdings, [](const auto& entry) { return entry.second == nullptr; })) {
    return refuse_offer(id, "a node's blocks were never listed");
  }
  if (session.catalogue != nullptr && session.listed == holdings) return show_offer(id, own);

  const Visit& visit = visits_.at(session.run);
  workers_.submit([this, id, own, holdings, config = visit.config, rank_count = visit.rank_count,
                   patterns = session.wish.patterns]() -> Completion {
    std::shared_ptr<const reading::Catalogue> catalogue;
    std::string error;
    try {
      catalogue = std::make_shared<const reading::Catalogue>(core::merge(holdings, rank_count),
                                                             config->description, patterns);
    } catch (const std::exception& failure) {
      error = failure.what();
    }
    return [=, this] {
      Session* waiting = session_of(id);
      if (waiting == nullptr) return;
      waiting->catalogue = catalogue;
      waiting->listed = holdings;
      catalogue != nullptr ? show_offer(id, own) : refuse_offer(id, error);
    };
  });
}

void Server::show_offer(core::ClientId id, const std::shared_ptr<const core::Step>& own) {
  Session& session = *session_of(id);
  if (!session.has_asked) return let_go(id, session);  // it has had its verdict meanwhile
  const core::message::Reply& offer = session.offer;
  const core::MemberId self = visits_.at(session.run).self;
  std::vector<core::Table> tables;
  for (const core::Share& share : offer.shares) {
    if (share.member != self) tables.push_back(share.table);
  }
  try {
    session.desk.show(
        {session.catalogue,
         std::make_shared<reading::BlockSupply>(
             self, own, own != nullptr ? segments_.segments_of(*own) : output::OwnSegments(),
             std::move(tables), session.remote),
         offer.step, offer.time, offer.skipped_count});
  } catch (const std::exception& error) {
    return refuse_offer(id, error.what());
  }
  session.has_asked = false;
  const std::uint32_t question = std::exchange(session.question, 0);
  send_parcel({id, question}, session.desk.shown(question));
}

void Server::remove_reader(core::ClientId id, Session& session) {
  const auto visit = visits_.find(session.run);
  if (visit == visits_.end()) return;
  if (session.remote != nullptr) session.remote->control->cancel();
  if (visit->second.config != nullptr && !session.verdict) request(session.run, id, {Asked::leave});
  visit->second.readers.erase(id);
  if (visit->second.readers.empty()) end_visit(session.run);
}

void Server::act(core::action::TellReader& order) {
  if (order.gateway == 0) return take_reply(order.run, order.reply);
  try {
    network_.send(order.run, order.gateway, peers::to_letter(order.reply));
  } catch (const Error&) {
    feed(core::event::Requested{order.run, order.gateway, {Asked::leave, order.reply.reader}});
  }
}

}  // namespace offramp::server
