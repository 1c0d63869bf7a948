#include "daemon/operators/filters.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "daemon/operators/field.hpp"
#include "daemon/operators/filtering.hpp"
#include "daemon/operators/patterns.hpp"
#include "proto/names.hpp"

namespace offramp::operators {
namespace {

using config::FilterKind;
using expression::Form;

constexpr std::uint32_t max_thinning = 30;
constexpr OutputSet every_sink = ~analysis_bit;

Type type_for(Field& field, const expression::Expression& expression) {
  if (expression::is_condition(expression.nodes[expression.root].op)) return Type::uint8;
  if (field.program().is_whole()) return field.has_only(Type::uint64) ? Type::uint64 : Type::int64;
  return field.has_only(Type::float32) ? Type::float32 : Type::float64;
}

// None if this member lacks the operands.
std::vector<Job> compute(Filtering& work, const std::string& name,
                         const expression::Expression& expression, core::Notes& notes) {
  Workbench& bench = work.bench();
  const auto field = std::make_shared<Field>(bench, std::vector{expression});
  if (!field->absent().empty()) return {};
  const core::Variable& lead = *field->first().variable;
  const Type type = work.filter().type.value_or(type_for(*field, expression));
  const bool is_conversion = work.filter().kind == FilterKind::convert;
  const auto variable = std::make_shared<const core::Variable>(
      core::Variable{name, type, static_cast<int>(field->ndims()),
                     is_conversion ? lead.flags : lead.flags & ~flag_constant,
                     lead.is_result() ? lead.outputs : every_sink});
  notes = layout_of(*field, bench);
  std::vector<Job> jobs;
  for (std::size_t b = 0; b < field->blocks().size(); ++b) {
    const core::Block& block = field->blocks()[b];
    if (block.size_bytes == 0 && field->ndims() == 0) continue;
    const auto fill = [field, b, type](std::byte* to) {
      field->scan(b, [&](std::int64_t first, std::size_t) {
        if (field->program().store(type, to + first * size_of(type))) return;
        throw Error(Status::argument, fmt::format("a value does not fit in {}", name_of(type)));
      });
    };
    jobs.push_back({reshaped(block, variable, block.shape, block.box), fill});
    jobs.back().block.index = block.index;
  }
  return jobs;
}

void derive(Filtering& work) {
  const config::Filter& filter = work.filter();
  if (!work.is_wanted(filter.derive)) return;
  Jobs jobs;
  core::Notes notes;
  const std::string fault = fault_in([&] {
    if (work.bench().find(filter.derive) != nullptr) {
      throw Error(Status::argument, "it is a variable already; `convert` changes one in place");
    }
    jobs[filter.derive] =
        compute(work, filter.derive, expression::parse(filter.expression, Form::value), notes);
  });
  if (!fault.empty()) return work.leave_out(filter.derive, fault);
  if (jobs[filter.derive].empty()) return;
  notes.attributes = filter.attributes;
  work.bench().describe(filter.derive, std::move(notes));
  work.make(std::move(jobs), "derive " + filter.expression);
}

std::vector<std::string> chosen_names(Filtering& work) {
  std::vector<std::string> names;
  for (const auto& [name, blocks] : work.bench().variables()) {
    if (work.is_chosen(name)) names.push_back(name);
  }
  return names;
}

void convert(Filtering& work) {
  const config::Filter& filter = work.filter();
  Jobs jobs;
  std::map<std::string, std::string> faults;
  for (const std::string& name : chosen_names(work)) {
    if (work.bench().find(name)->front().variable->type == Type::text) {
      work.pass_over(name, "it is text");
      continue;
    }
    expression::Expression conversion = expression::parse(filter.convert, Form::value);
    for (expression::Operand& operand : conversion.operands) {
      if (operand.name == "value") operand.name = name;
    }
    const std::string fault = fault_in([&] {
      core::Notes notes;
      std::vector<Job> list = compute(work, name, conversion, notes);
      const core::Variable& old = *work.bench().find(name)->front().variable;
      if (!list.empty() && list[0].block.variable->ndims != old.ndims) {
        throw Error(Status::argument, "a conversion must keep the shape");
      }
      jobs[name] = std::move(list);
    });
    if (!fault.empty()) faults[name] = fault;
  }
  for (const std::string& name : work.make(std::move(jobs), "convert " + filter.convert)) {
    work.bench().describe(name, {filter.attributes});
  }
  for (const auto& [name, fault] : faults) work.leave_out(name, fault);
}

void run_filter(Filtering& work) {
  const config::Filter& filter = work.filter();
  switch (filter.kind) {
    case FilterKind::select:
      work.begin(filter, filter.select);
      work.prune();
      break;
    case FilterKind::slab:
      keep_slab(work);
      break;
    case FilterKind::sample:
      keep_sample(work);
      break;
    case FilterKind::where:
      keep_rows_where(work);
      break;
    case FilterKind::derive:
      derive(work);
      break;
    case FilterKind::convert:
      convert(work);
      break;
    case FilterKind::annotate:
      for (const std::string& name : chosen_names(work)) {
        work.bench().describe(name, {filter.attributes});
      }
      break;
  }
}

void shed(Filtering& work, std::uint32_t level) {
  std::set<std::string> names = keep_slab(work, level);
  names.merge(keep_sample(work, level));
  for (const std::string& name : names) {
    work.bench().describe(name, {{{"offramp_thinning", integers_of({level})}}});
  }
}

// The positions of a sample go where its values go.
std::set<std::string> selected_names(Workbench& bench, std::string_view patterns) {
  std::set<std::string> names;
  for (const auto& [name, blocks] : bench.variables()) {
    if (!proto::selects(patterns, name)) continue;
    names.insert(name);
    const core::Attributes& attributes = bench.notes(name).attributes;
    if (const auto at = attributes.find("offramp_sampled_at"); at != attributes.end()) {
      names.insert(at->second.bytes);
    }
  }
  return names;
}

void mark_for_sink(Workbench& bench, std::string_view patterns) {
  const std::set<std::string> selected = selected_names(bench, patterns);
  for (auto& [name, blocks] : bench.variables()) {
    std::shared_ptr<const core::Variable> marked;
    for (core::Block& block : blocks) {
      core::Variable variable = *block.variable;
      if (!variable.is_result()) {
        variable.outputs = selected.contains(name) ? every_sink : 0;
      } else if (!selected.contains(name)) {
        variable.outputs &= ~stream_bit;
      }
      if (marked == nullptr || *marked != variable) {
        marked = std::make_shared<const core::Variable>(std::move(variable));
      }
      block.variable = marked;
    }
  }
}

}  // namespace

core::Step apply(const Recipe& recipe, const core::Step& step, Memory& memory) {
  Workbench bench(recipe.config, step, memory);
  Filtering work(bench);
  const auto needed_from = [&](std::size_t first) {
    return recipe.patterns.empty()
               ? std::string()
               : inputs_of(recipe.config, recipe.filters.subspan(first), recipe.patterns);
  };
  const config::Filter shedding{.name = "shed"};
  work.begin(shedding, needed_from(0));
  work.prune();
  for (std::size_t i = 0; i < recipe.filters.size(); ++i) {
    work.begin(recipe.filters[i], needed_from(i + 1));
    run_filter(work);
    // What the filter has made may lie on new meshes.
    work.begin(recipe.filters[i], needed_from(i + 1));
    work.prune();
  }
  work.begin(shedding, std::string(recipe.patterns));
  if (recipe.thinning > 0) shed(work, std::min(recipe.thinning, max_thinning));
  if (!recipe.patterns.empty()) mark_for_sink(bench, recipe.patterns);

  core::Step result = step;
  result.blocks.clear();
  for (auto& [name, blocks] : bench.variables()) {
    const core::Variable& variable = *blocks.front().variable;
    if (variable.is_result() && (variable.outputs & recipe.sinks) == 0) continue;
    std::move(blocks.begin(), blocks.end(), std::back_inserter(result.blocks));
  }
  for (std::string& fault : work.take_faults()) result.faults.push_back(std::move(fault));
  if (!step.blocks.empty() && bench.additions() != core::Description{}) {
    // Members need not hold the same variables, so each has a key of its own.
    std::uint32_t key = recipe.description_key +
                        std::ranges::min_element(step.blocks, {}, &core::Block::rank)->rank;
    while (result.descriptions.contains(key)) ++key;
    result.descriptions[key] = std::make_shared<const core::Description>(bench.additions());
  }
  return result;
}

std::string inputs_of(const config::Config& /*config*/, std::span<const config::Filter> filters,
                      std::string_view patterns) {
  std::string needed(patterns);
  const auto add_operands = [&](const std::string& text) {
    add_names(needed, names_in(expression::parse(text, Form::value)));
  };
  for (auto filter = filters.rbegin(); filter != filters.rend(); ++filter) {
    if (filter->kind == FilterKind::select && needed == "*") needed = filter->select;
    if (filter->kind == FilterKind::where) add_operands(filter->where);
    if (filter->kind == FilterKind::convert) add_operands(filter->convert);
    if (filter->kind == FilterKind::derive && proto::selects(needed, filter->derive)) {
      add_operands(filter->expression);
    }
    if (!filter->key.empty()) add_names(needed, {filter->key});
  }
  return needed;
}

}  // namespace offramp::operators
