#include "daemon/operators/field.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <numbers>
#include <numeric>

#include "proto/damaris.hpp"

namespace offramp::operators {
namespace {

using core::Block;
using core::Box;
using core::Dims;

Dims front_of(const Dims& dims, std::size_t count) {
  return {dims.begin(), dims.begin() + std::min(std::ssize(dims), std::ptrdiff_t(count))};
}

// A per-rank block has no place in a larger array.
std::int64_t start_of(const Block& block, std::size_t dimension) {
  return is_per_rank(block) ? 0 : block.box.start[dimension];
}

bool has_column(const Block& block, std::size_t ndims, const Dims& column) {
  for (std::size_t i = 0; i < column.size(); ++i) {
    const std::int64_t offset = column[i] - start_of(block, ndims + i);
    if (offset < 0 || offset >= block.box.count[ndims + i]) return false;
  }
  return true;
}

// Makes one of two dimensions that follow each other in every view. The last is the longest line.
void merge_dimensions(Dims& count, std::vector<View>& views) {
  for (std::size_t d = count.size(); d-- > 1;) {
    const bool follows = std::all_of(views.begin(), views.end(), [&](const View& view) {
      return view.strides[d - 1] == view.strides[d] * count[d];
    });
    if (!follows) continue;
    count[d] *= count[d - 1];
    count.erase(count.begin() + std::ptrdiff_t(d) - 1);
    for (View& view : views) view.strides.erase(view.strides.begin() + std::ptrdiff_t(d) - 1);
  }
  if (!count.empty()) return;
  count = {1};
  for (View& view : views) view.strides = {0};
}

// What `offramp set` has made of a parameter, as of this step.
std::optional<expression::Meaning> steered_value(const std::string& name, const core::Step& step) {
  for (const auto& [key, description] : step.descriptions) {
    const auto root = description->objects.find("");
    if (root == description->objects.end()) continue;
    const auto found = root->second.attributes.find("offramp_set_" + name);
    if (found == root->second.attributes.end() || found->second.bytes.size() != sizeof(double))
      continue;
    std::int64_t whole = 0;
    std::memcpy(&whole, found->second.bytes.data(), sizeof whole);
    return found->second.type == Type::int64
               ? expression::Meaning{Type::int64, whole}
               : expression::Meaning{Type::float64, std::bit_cast<double>(whole)};
  }
  return std::nullopt;
}

}  // namespace

std::optional<expression::Meaning> constant_named(const std::string& name,
                                                  const config::Config& config,
                                                  const core::Step& step) {
  using expression::Meaning;
  if (const std::optional<Meaning> steered = steered_value(name, step)) return steered;
  if (const auto found = config.parameters.find(name); found != config.parameters.end()) {
    const auto* whole = std::get_if<std::int64_t>(&found->second);
    return whole != nullptr ? Meaning{Type::int64, *whole}
                            : Meaning{Type::float64, std::get<double>(found->second)};
  }
  if (name == "step") return Meaning{Type::int64, step.number};
  if (name == "time") return Meaning{Type::float64, step.time};
  if (name == "pi") return Meaning{Type::float64, std::numbers::pi};
  return std::nullopt;
}

Field::Field(Workbench& bench, std::vector<expression::Expression> expressions)
    : bench_(bench), expressions_(std::move(expressions)) {
  std::vector<std::vector<expression::Meaning>> meanings(expressions_.size());
  std::optional<std::size_t> lacking;
  std::optional<std::size_t> lead;
  for (std::size_t e = 0; e < expressions_.size(); ++e) {
    for (const expression::Operand& operand : expressions_[e].operands) {
      Source& source =
          sources_.emplace_back(Source{e, meanings[e].size(), bench.find(operand.name)});
      expression::Meaning& meaning = meanings[e].emplace_back();
      if (source.blocks != nullptr) {
        resolve(source);
        meaning.type = source.blocks->front().variable->type;
        if (!lead || (sources_[*lead].ndims == 0 && source.ndims > 0)) lead = sources_.size() - 1;
      } else if (const auto constant = constant_named(operand.name, bench.config(), bench.step());
                 constant && operand.column.empty()) {
        meaning = *constant;
      } else if (!lacking) {
        lacking = sources_.size() - 1;
        absent_ = operand.name;
      }
    }
  }
  if (lacking && lead && sources_[*lead].ndims > 0 && !sources_[*lead].pieces.empty()) {
    fail(sources_[*lacking], fmt::format("is no parameter, and rank {} wrote no such variable",
                                         sources_[*lead].pieces.begin()->first));
  }
  if (lacking) return;
  if (!lead) throw expressions_[0].error(0, "it names no variable");
  lead_ = *lead;
  for (std::size_t e = 0; e < expressions_.size(); ++e) {
    programs_.emplace_back(expressions_[e], meanings[e]);
  }
  list_blocks();
}

void Field::fail(const Source& source, const std::string& fault) const {
  const expression::Expression& expression = expressions_[source.expression];
  const expression::Operand& operand = expression.operands[source.operand];
  throw expression.error(operand.position, fmt::format("'{}' {}", operand.name, fault));
}

void Field::resolve(Source& source) const {
  const expression::Operand& operand = expressions_[source.expression].operands[source.operand];
  check_alike(*source.blocks);
  const Block& first = source.blocks->front();
  if (first.variable->type == Type::text) fail(source, "is text");
  const bool has_rows =
      is_joined(first) || std::any_of(source.blocks->begin(), source.blocks->end(),
                                      [](const Block& b) { return b.index; });
  const std::size_t most = first.box.count.size() - (has_rows ? 1 : 0);
  if (operand.column.size() > most) {
    fail(source, fmt::format("takes at most {} subscript{}", most, most == 1 ? "" : "s"));
  }
  source.ndims = first.box.count.size() - operand.column.size();
  const std::vector<std::string>& components = bench_.notes(operand.name).components;
  for (const expression::Subscript& subscript : operand.column) {
    std::int64_t number = subscript.number;
    if (!subscript.component.empty()) {
      number =
          std::find(components.begin(), components.end(), subscript.component) - components.begin();
      if (number == std::ssize(components) || &subscript != &operand.column.back()) {
        fail(source, fmt::format("has no component '{}'", subscript.component));
      }
    }
    const std::size_t dimension = source.ndims + source.column.size();
    if (!is_per_rank(first) && number >= first.shape[dimension]) {
      fail(source, fmt::format("has only {} entries there", first.shape[dimension]));
    }
    source.column.push_back(number);
  }
  for (const Block& block : *source.blocks) {
    if (block.size_bytes == 0 || !has_column(block, source.ndims, source.column)) continue;
    std::vector<Piece>& pieces = source.pieces[block.rank];
    Box box = core::whole(front_of(block.box.count, source.ndims));
    if (is_joined(block)) {
      if (!pieces.empty()) box.start[0] = pieces.back().box.start[0] + pieces.back().box.count[0];
    } else if (!is_per_rank(block) && !block.index) {
      box.start = front_of(block.box.start, source.ndims);
    }
    pieces.push_back({&block, std::move(box), pieces.size()});
  }
}

void Field::list_blocks() {
  const Source& lead = sources_[lead_];
  const Block& model = lead.blocks->front();
  const Dims shape = front_of(model.shape, lead.ndims);
  for (const Source& source : sources_) {
    if (source.blocks == nullptr || source.ndims == 0) continue;
    const Block& other = source.blocks->front();
    if (source.ndims != lead.ndims || is_per_rank(other) != is_per_rank(model) ||
        (!is_per_rank(model) && front_of(other.shape, source.ndims) != shape)) {
      fail(source, fmt::format("has another shape than '{}'; a vector's component is written as "
                               "in v[0]",
                               model.variable->name));
    }
    for (const auto& [rank, pieces] : source.pieces) {
      const auto rows = [](const Piece& last) { return last.box.start[0] + last.box.count[0]; };
      const auto own = lead.pieces.find(rank);
      const std::int64_t lead_rows = own != lead.pieces.end() ? rows(own->second.back()) : 0;
      if (!is_joined(model) || rows(pieces.back()) == lead_rows) continue;
      fail(source, fmt::format("has {} rows on rank {}, but '{}' has {}", rows(pieces.back()), rank,
                               model.variable->name, lead_rows));
    }
  }
  const auto add = [&](const Block& block, const Piece* piece) {
    Box box{front_of(block.box.start, lead.ndims), front_of(block.box.count, lead.ndims)};
    if (piece == nullptr && lead.ndims > 0) box.count[0] = 0;
    Block& added = blocks_.emplace_back(
        reshaped(block, block.variable, front_of(block.shape, lead.ndims), std::move(box)));
    if (piece == nullptr) added.size_bytes = 0;
    if (piece != nullptr) added.index = block.index;
    lead_pieces_.push_back(piece);
  };
  for (const auto& [rank, pieces] : lead.pieces) {
    for (const Piece& piece : pieces) add(*piece.block, &piece);
  }
  if (blocks_.empty()) add(model, nullptr);
}

bool Field::has_only(Type type) const {
  return std::all_of(sources_.begin(), sources_.end(), [&](const Source& source) {
    return source.blocks == nullptr || source.blocks->front().variable->type == type;
  });
}

// Whether two blocks of a rank hold the same elements.
bool Field::lines_up(const Piece& lead, const Piece& other) {
  if (lead.box != other.box || lead.block->index.has_value() != other.block->index.has_value()) {
    return false;
  }
  return !lead.block->index || lead.block == other.block ||
         std::ranges::equal(bench_.index(*lead.block), bench_.index(*other.block));
}

void Field::split(const Source& source, const Piece& lead, Patch patch,
                  std::vector<Patch>& patches) {
  const auto own = source.pieces.find(lead.block->rank);
  const auto add = [&](const Piece* piece, Box box) {
    patches.push_back({std::move(box), patch.pieces});
    patches.back().pieces.push_back(piece);
  };
  if (source.blocks == nullptr) return add(nullptr, patch.box);
  if (&source == &sources_[lead_]) return add(&lead, patch.box);
  if (source.ndims == 0 && !source.pieces.empty()) {
    // A single number may come from any rank here.
    return add(&(own != source.pieces.end() ? *own : *source.pieces.rbegin()).second.back(),
               patch.box);
  }
  std::int64_t lacking = core::volume(patch.box.count);
  if (own != source.pieces.end()) {
    const std::vector<Piece>& pieces = own->second;
    if (lead.nth < pieces.size() && lines_up(lead, pieces[lead.nth])) {
      return add(&pieces[lead.nth], patch.box);
    }
    for (const Piece& piece : pieces) {
      if (is_per_rank(*lead.block) || lead.block->index || piece.block->index) break;
      if (auto common = core::intersect(piece.box, patch.box)) {
        lacking -= core::volume(common->count);
        add(&piece, std::move(*common));
      }
    }
  }
  if (lacking != 0) {
    fail(source, fmt::format("does not have the same elements as '{}' on rank {}",
                             lead.block->variable->name, lead.block->rank));
  }
}

std::vector<Field::Patch> Field::patches_of(const Piece& lead, const Box& box) {
  std::vector<Patch> patches{{box}};
  for (const Source& source : sources_) {
    std::vector<Patch> finer;
    for (Patch& patch : patches) split(source, lead, std::move(patch), finer);
    patches = std::move(finer);
  }
  return patches;
}

View Field::view_of(const Source& source, const Piece& piece, const Box& box) {
  View view = bench_.view(*piece.block);
  for (std::size_t d = 0; d < view.strides.size(); ++d) {
    view.data += view.strides[d] *
                 (d < source.ndims ? box.start[d] - piece.box.start[d]
                                   : source.column[d - source.ndims] - start_of(*piece.block, d));
  }
  view.strides.resize(source.ndims);
  view.strides.resize(box.count.size());
  return view;
}

void Field::scan(std::size_t block, const Visit& visit, const std::optional<Box>& part) {
  if (lead_pieces_[block] == nullptr) return;
  const Piece& lead = *lead_pieces_[block];
  Box wanted = part.value_or(core::whole(lead.box.count));
  for (std::size_t d = 0; d < wanted.start.size(); ++d) wanted.start[d] += lead.box.start[d];
  std::vector<expression::Input> inputs(sources_.size());
  for (const Patch& patch : patches_of(lead, wanted)) {
    std::vector<View> views;
    for (std::size_t s = 0; s < sources_.size(); ++s) {
      views.push_back(patch.pieces[s] != nullptr ? view_of(sources_[s], *patch.pieces[s], patch.box)
                                                 : View{.strides = Dims(ndims())});
    }
    // One more, whose strides count the block's elements.
    views.push_back({.strides = core::dense_strides(lead.box.count, 1)});
    std::int64_t origin = 0;
    for (std::size_t d = 0; d < ndims(); ++d) {
      origin += (patch.box.start[d] - lead.box.start[d]) * views.back().strides[d];
    }
    Dims count = patch.box.count;
    merge_dimensions(count, views);
    const std::int64_t length = std::exchange(count.back(), 1);
    const Box lines = core::whole(count);
    Dims at = lines.start;
    const auto offset_in = [&](const View& view) {
      return std::inner_product(at.begin(), at.end(), view.strides.begin(), std::int64_t{0});
    };
    do {
      for (; at.back() < length; at.back() += std::int64_t{expression::batch_size}) {
        const auto size = std::min<std::size_t>(expression::batch_size, length - at.back());
        for (std::size_t s = 0; s < inputs.size(); ++s) {
          inputs[s] = {views[s].data + offset_in(views[s]), views[s].strides.back()};
        }
        std::span<const expression::Input> rest = inputs;
        for (std::size_t e = 0; e < programs_.size(); ++e) {
          programs_[e].run(rest, size);
          rest = rest.subspan(expressions_[e].operands.size());
        }
        visit(origin + offset_in(views.back()), size);
      }
      at.back() = 0;
    } while (core::advance(at, lines));
  }
}

core::Notes layout_of(const Field& field, const Workbench& bench) {
  core::Notes notes = bench.notes(field.first().variable->name);
  std::erase_if(notes.attributes, [](const auto& attribute) {
    return !attribute.first.starts_with(proto::damaris::blocks_attribute);
  });
  if (field.is_entire()) return notes;
  // The subscripts may have taken a dimension of the mesh, rather than a component.
  const core::Mesh* mesh = bench.mesh_of(field.first().variable->name);
  if (mesh != nullptr &&
      field.ndims() < std::max(mesh->spacing.size(), mesh->kind == MeshKind::rectilinear
                                                         ? mesh->coordinates.size()
                                                         : std::size_t{1})) {
    notes.mesh.clear();
  }
  notes.components.clear();
  notes.dimensions.resize(std::min(notes.dimensions.size(), field.ndims()));
  return notes;
}

}  // namespace offramp::operators
