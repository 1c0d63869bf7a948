// A reader's questions, whether it reads files or a running job.
#include "daemon/config/load.hpp"
#include "daemon/server/server.hpp"

namespace offramp::server {
namespace {

using Completion = os::Workers::Completion;

// Throws Error, with the position of a mistake.
template <typename Message>
std::string filters_of(const Message& message) {
  std::string text = message.filters()->str();
  config::load_filters(text);
  if (const std::string where = config::where_filter(message.where()->str()); !where.empty())
    text += "\n" + where;
  return text;
}

}  // namespace

bool Server::take_readers_message(core::Asker asker, Client& client, const wire::Message& message) {
  const std::optional<reading::Question> question = reading::question_of(message);
  const auto* subscription = message.body_as_Subscribe();
  const auto* next = message.body_as_Next();
  const auto* push = message.body_as_Push();
  if (!question && subscription == nullptr && next == nullptr && push == nullptr) return false;
  if (client.session != nullptr && client.session->is_cut_off) {
    if (next != nullptr) let_go(asker.client, *client.session);
    if (asker.question != 0)
      client.connection.answer(asker.question, Status::daemon, core::readers_cut_off);
    return true;
  }
  if (client.has_job || client.note.run ||
      (client.session == nullptr) != (subscription != nullptr)) {
    throw core::Violation{"it spoke as a reader out of turn"};
  }
  try {
    if (subscription != nullptr) {
      subscribe(asker, client, *subscription);
    } else if (question) {
      answer_from_desk(asker, client, *question);
    } else if (client.session->files != nullptr && push != nullptr) {
      client.session->files->set_filters(config::load_filters(filters_of(*push)));
      client.connection.answer(asker.question);
    } else if (client.session->files != nullptr) {
      show_stored(asker, client, next->wants());
    } else if (!client.session->is_welcome) {
      throw core::Violation{"it asked before its subscription was answered"};
    } else if (push != nullptr) {
      push_filters(asker, filters_of(*push));
    } else {
      take_next(asker, *next);
    }
  } catch (const Error& error) {
    if (Connection* connection = connection_of(asker.client))
      connection->answer(asker.question, error.status(), error.what());
  }
  return true;
}

void Server::subscribe(core::Asker asker, Client& client, const wire::Subscribe& asked) {
  const auto session = std::make_shared<Session>();
  session->wish = {.kind = core::message::Request::Kind::subscribe,
                   .reader = asker.client,
                   .patterns = reading::patterns_of(asked.patterns()->string_view()),
                   .filters = filters_of(asked),
                   .group = asked.group(),
                   .group_size = asked.group_size(),
                   .every = std::max<std::int64_t>(asked.every(), 1)};
  journal_.change_client(asker.client).reads = asked.run();
  if (asked.run() != 0) {
    session->run = asked.run();
    session->when_slow = asked.when_slow();
    session->question = asker.question;
    begin_visit(asked.run(), asked.directory()->str(), asked.may_visit());
    client.session = session;
    visits_.at(asked.run()).readers.insert(asker.client);
    return introduce_reader(asker.client);
  }
  const reading::StoredSteps::Choice choice{asked.directory()->str(), asked.output()->str(),
                                            session->wish.patterns, session->wish.every,
                                            asked.last_step()};
  answer_by_job(asker, client, [this, asker, session, choice]() -> Completion {
    session->files = std::make_unique<reading::StoredSteps>(backends_, choice);
    session->files->set_filters(config::load_filters(session->wish.filters));
    return [this, asker, session] {
      Connection* connection = connection_of(asker.client);
      if (connection == nullptr) return;
      clients_.at(asker.client).session = session;
      connection->answer(asker.question, Status::ok, "", session->files->last_step());
    };
  });
}

void Server::send_parcel(core::Asker asker, reading::Parcel parcel) {
  if (Connection* connection = connection_of(asker.client)) {
    connection->send_finished(asker.question, parcel.packet, std::move(parcel.passed));
  }
}

void Server::answer_from_desk(core::Asker asker, Client& client,
                              const reading::Question& question) {
  if (!client.session->desk.is_open() ||
      !std::holds_alternative<reading::question::Fetch>(question)) {
    return send_parcel(asker, client.session->desk.answer(asker.question, question));
  }
  answer_by_job(asker, client, [this, asker, question, session = client.session]() -> Completion {
    const auto parcel =
        std::make_shared<reading::Parcel>(session->desk.answer(asker.question, question));
    return [this, asker, parcel] { send_parcel(asker, std::move(*parcel)); };
  });
}

void Server::show_stored(core::Asker asker, Client& client, bool wants) {
  client.session->desk.clear();
  if (!wants) return;
  answer_by_job(asker, client, [this, asker, session = client.session]() -> Completion {
    const auto refuse = [&](Status status, const std::string& text) -> Completion {
      return [this, asker, status, text,
              count = static_cast<std::int64_t>(session->files->skipped_count())] {
        if (Connection* connection = connection_of(asker.client))
          connection->answer(asker.question, status, text, count);
      };
    };
    try {
      std::optional<reading::Sight> sight = session->files->next();
      if (!sight) return refuse(Status::end, "the last step has been read");
      session->desk.show(std::move(*sight));
    } catch (const Error& error) {
      return refuse(error.status(), error.what());
    }
    return [this, asker, session] { send_parcel(asker, session->desk.shown(asker.question)); };
  });
}

}  // namespace offramp::server
