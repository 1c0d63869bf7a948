#include "daemon/output/step_writer.hpp"

#include <fmt/format.h>

#include <set>

#include "daemon/output/annotate.hpp"
#include "daemon/output/xdmf.hpp"

namespace offramp::output {
namespace {

constexpr std::size_t band_bytes = std::size_t{8} << 20;
// Below this a chunk's index takes more room than compression saves.
constexpr std::int64_t min_compressed_bytes = 2048;
constexpr std::uint64_t metadata_bytes_of_dataset = 512;

// What must stay exact under any lossy setting: meshes, and coordinates of dimensions.
std::set<std::string> exact_variables(const core::Description& description) {
  std::set<std::string> names;
  for (const auto& [name, mesh] : description.meshes) {
    for (std::string& part : mesh.parts()) names.insert(std::move(part));
  }
  for (const auto& [path, notes] : description.objects) {
    for (const std::string& dimension : notes.dimensions) {
      for (std::string& scope : core::scopes_of(path, dimension)) names.insert(std::move(scope));
    }
  }
  return names;
}

Encoding choose_encoding(const WriteJob& job, const core::Dataset& dataset,
                         const std::set<std::string>& exact) {
  const config::Output& output = job.config.outputs[job.output];
  const core::Variable& variable = *dataset.variable;
  Encoding encoding{.type = variable.type, .codec = output.compress, .level = output.level};
  if (encoding.codec == config::Codec::automatic) {
    encoding.codec =
        job.effort == core::Effort::none ? config::Codec::none : config::Codec::deflate;
    encoding.level = job.effort == core::Effort::thorough ? 3 : 1;
  }
  if (array_bytes(variable.type, dataset.shape) < min_compressed_bytes) {
    encoding.codec = config::Codec::none;
  }
  if (!output.lossless && !dataset.shape.empty() && !exact.contains(variable.name)) {
    const auto own = job.config.lossy_by_variable.find(variable.name);
    encoding.lossy = own != job.config.lossy_by_variable.end() ? own->second : output.lossy;
  }
  return encoding;
}

void record_encoding(const Encoder& encoder, DatasetLayout& layout) {
  const config::Lossy lossy = encoder.lossy();
  core::Attributes& attributes = layout.attributes;
  if (lossy.keep_bits) attributes["offramp_keep_bits"] = integer_attribute(*lossy.keep_bits);
  if (lossy.absolute_error) {
    attributes["offramp_absolute_error"] = real_attribute({*lossy.absolute_error});
  }
  if (lossy.narrow) attributes["offramp_narrowed_from"] = text_attribute(name_of(layout.type));
  layout.type = encoder.stored_type();
  layout.filters = encoder.filters();
}

DatasetLayout read_text(const core::Dataset& dataset, const Segments& segments) {
  std::string text(dataset.shape[0], '\0');
  if (!text.empty()) {
    segments.read(dataset.pieces[0].block->place, std::as_writable_bytes(std::span(text)));
  }
  return {.path = dataset.path, .type = Type::text, .values = std::move(text)};
}

std::string describe_lack(const core::Step& step, const std::vector<std::string>& faults) {
  constexpr std::size_t max_told = 4;
  std::vector<std::string> parts;
  if (!step.missing_ranks.empty()) {
    parts.push_back(core::name_ranks(step.missing_ranks) + " never ended it");
  }
  for (std::size_t i = 0; i < std::min(faults.size(), max_told); ++i) {
    parts.push_back(faults[i] + ", and is left out");
  }
  if (faults.size() > max_told) {
    parts.push_back(fmt::format("so are {} more variables", faults.size() - max_told));
  }
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::uint64_t expected_bytes(const core::Contents& contents) {
  std::uint64_t bytes = 2 * head_bytes;
  for (const core::Dataset& dataset : contents.datasets) {
    bytes += metadata_bytes_of_dataset;
    for (const core::Piece& piece : dataset.pieces) {
      const std::uint64_t size_bytes = piece.block->size_bytes;
      bytes += size_bytes + (size_bytes >= proto::direct_block_bytes ? proto::page_bytes : 0);
    }
  }
  return proto::round_up(bytes, proto::page_bytes);
}

}  // namespace

WriteResult StepWriter::write(const WriteJob& job) {
  WriteResult result{{job.step.number, job.step.time}};
  try {
    write_file(job, result);
    return result;
  } catch (const std::bad_alloc&) {
    result.outcome.reason = "the daemon is out of memory";
  } catch (const std::exception& error) {
    result.outcome.reason = error.what();
  }
  result.outcome.state = StepState::failed;
  try {
    backends_.files.remove(job.path);
  } catch (const Error& error) {
    result.warnings.emplace_back(error.what());
  }
  return result;
}

void StepWriter::write_file(const WriteJob& job, WriteResult& result) {
  if (codecs_ == nullptr) {
    staging_ = os::Mapping(FileStream::buffer_count * FileStream::buffer_bytes);
    tile_ = os::Mapping(core::max_tile_bytes);
    band_ = os::Mapping(band_bytes);
    codecs_ = backends_.make_codecs();
  }
  const config::Daemon& settings = job.config.daemon;
  Queue& queue = queues_[settings.io];
  if (queue.queue == nullptr) queue.queue = backends_.make_queue(settings.io, queue.refusal);

  core::Contents contents = core::gather(job.step, job.output, job.config.description);
  const std::set<std::string> exact = exact_variables(contents.description);
  FileStream stream({backends_.files, *queue.queue, staging_.bytes(), job.progress}, job.path,
                    settings.direct_io, expected_bytes(contents));
  FileLayout layout;
  for (const core::Dataset& dataset : contents.datasets) {
    try {
      layout.datasets.push_back(
          dataset.variable->type == Type::text
              ? read_text(dataset, job.segments)
              : write_dataset(dataset, choose_encoding(job, dataset, exact), job.segments, stream));
    } catch (const VariableFault& fault) {
      contents.faults.emplace_back(fault.what());
    }
  }

  core::Outcome& outcome = result.outcome;
  outcome.reason = describe_lack(job.step, contents.faults);
  outcome.state = outcome.reason.empty() ? StepState::durable : StepState::partial;
  annotate(layout, job.step, contents, job.run_name, outcome.reason, result.warnings);
  if (outcome.state == StepState::durable) {
    outcome.xdmf = prepare_xdmf(job, contents, stream, layout, result.warnings);
  }
  layout.data_end = stream.position();
  const Metadata metadata = backends_.format.describe(layout);
  stream.copy(metadata.tail);
  outcome.file_bytes = stream.position();
  outcome.crc32 = stream.finish(metadata.head);

  result.method = fmt::format("{} {}", queue.queue->name(),
                              stream.is_direct() ? "with O_DIRECT" : "through the page cache");
  if (!queue.refusal.empty()) result.method += "; " + queue.refusal;
  if (settings.direct_io && !stream.is_direct()) result.method += "; O_DIRECT is refused there";
}

DatasetLayout StepWriter::write_dataset(const core::Dataset& dataset, Encoding encoding,
                                        const Segments& segments, FileStream& stream) {
  DatasetLayout layout{dataset.path, encoding.type, dataset.shape};
  if (core::volume(dataset.shape) == 0) {
    // Its type must not differ from that in the steps where it has values.
    encoding.chunk_shape = {1};
    record_encoding(*codecs_->encoder(encoding), layout);
    return layout;
  }
  const core::Tiling tiling = core::choose_tiling(dataset, encoding.codec != config::Codec::none);
  if (tiling.chunked) layout.chunk_shape = tiling.tile;
  std::unique_ptr<Encoder> encoder;
  if (encoding.codec != config::Codec::none || encoding.lossy.any()) {
    encoding.chunk_shape = tiling.tile;
    encoder = codecs_->encoder(encoding);
    record_encoding(*encoder, layout);
  }

  TileSource source(dataset, segments, band_.bytes());
  for (const core::Tile& tile : core::list_tiles(dataset, tiling)) {
    // Chunks and encoders need whole tiles. A slab's values are the start of its whole tile.
    const core::Dims& shape = tiling.chunked || encoder != nullptr ? tiling.tile : tile.box.count;
    const std::optional<Bytes> in_arena =
        shape == tile.box.count ? source.view(tile) : std::nullopt;
    const auto assembled = tile_.bytes().first(core::volume(shape) * size_of(encoding.type));
    if (!in_arena) source.assemble(tile, shape, assembled);
    EncodedChunk chunk{in_arena.value_or(assembled)};
    try {
      if (encoder != nullptr) chunk = encoder->encode(chunk.bytes);
    } catch (const Error& error) {
      throw VariableFault(dataset.path, fmt::format("cannot be stored as asked: {}", error.what()));
    }
    if (!tiling.chunked) {
      chunk.bytes = chunk.bytes.first(core::volume(tile.box.count) * size_of(layout.type));
    }

    const std::uint64_t address = in_arena && chunk.bytes.data() == in_arena->data()
                                      ? stream.borrow(chunk.bytes, !layout.address)
                                      : stream.copy(chunk.bytes);
    if (tiling.chunked) {
      layout.chunks.push_back({tile.box.start, address,
                               static_cast<std::uint32_t>(chunk.bytes.size()),
                               chunk.skipped_filters});
    } else if (!layout.address) {
      layout.address = address;
    }
  }
  return layout;
}

}  // namespace offramp::output
