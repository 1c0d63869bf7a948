// The Gray-Scott reaction on a periodic square: two chemicals, u and v, react and diffuse into
// spots that divide. The square is cut into tiles, each with its own arrays and a layer of ghost
// cells. OpenMP threads advance the tiles, and write them at once, each tile as a block.
//
//   gray_scott [TILES_PER_SIDE [STEPS [STEPS_PER_OUTPUT [CONFIG]]]]

#include <offramp.hpp>

#include <array>
#include <charconv>
#include <cstdio>
#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace {

constexpr int tile_side = 32;
constexpr double diffusion_u = 0.16;
constexpr double diffusion_v = 0.08;
constexpr double feed = 0.035;
constexpr double removal = 0.065;

// Cells 1 to tile_side are the tile's own.
using Field = std::array<std::array<double, tile_side + 2>, tile_side + 2>;

struct Tile {
  int row = 0;  // among the tiles
  int column = 0;
  Field u{};
  Field v{};
};

double laplacian(const Field& f, int y, int x) {
  return f[y - 1][x] + f[y + 1][x] + f[y][x - 1] + f[y][x + 1] - 4 * f[y][x];
}

void react(Tile& tile) {
  const Tile old = tile;
  for (int y = 1; y <= tile_side; ++y) {
    for (int x = 1; x <= tile_side; ++x) {
      const double u = old.u[y][x];
      const double v = old.v[y][x];
      tile.u[y][x] = u + diffusion_u * laplacian(old.u, y, x) - u * v * v + feed * (1 - u);
      tile.v[y][x] = v + diffusion_v * laplacian(old.v, y, x) + u * v * v - (feed + removal) * v;
    }
  }
}

class Square {
 public:
  // All u, but for a patch of v near the middle.
  explicit Square(int tiles_per_side) : tiles_per_side_(tiles_per_side) {
    const int middle = side() / 2;
    for (int index = 0; index < tiles_per_side * tiles_per_side; ++index) {
      Tile& tile = tiles_.emplace_back(Tile{index / tiles_per_side, index % tiles_per_side});
      for (int y = 1; y <= tile_side; ++y) {
        for (int x = 1; x <= tile_side; ++x) {
          const int dy = tile.row * tile_side + y - 1 - middle;
          const int dx = tile.column * tile_side + x - 1 - middle;
          const bool seeded = dy >= -4 && dy < 4 && dx >= -9 && dx < 5;
          tile.u[y][x] = seeded ? 0.5 : 1;
          tile.v[y][x] = seeded ? 0.25 : 0;
        }
      }
    }
  }

  [[nodiscard]] int side() const { return tiles_per_side_ * tile_side; }
  [[nodiscard]] const std::vector<Tile>& tiles() const { return tiles_; }

  void advance() {
#pragma omp parallel
    {
#pragma omp for
      for (Tile& tile : tiles_) {
        fill_ghosts(tile, &Tile::u);
        fill_ghosts(tile, &Tile::v);
      }
#pragma omp for
      for (Tile& tile : tiles_) {
        react(tile);
      }
    }
  }

 private:
  void fill_ghosts(Tile& tile, Field Tile::*field) const {
    const auto neighbour = [&](int down, int right) -> const Field& {
      const int row = (tile.row + down + tiles_per_side_) % tiles_per_side_;
      const int column = (tile.column + right + tiles_per_side_) % tiles_per_side_;
      return tiles_[row * tiles_per_side_ + column].*field;
    };
    Field& own = tile.*field;
    for (int i = 1; i <= tile_side; ++i) {
      own[0][i] = neighbour(-1, 0)[tile_side][i];
      own[tile_side + 1][i] = neighbour(1, 0)[1][i];
      own[i][0] = neighbour(0, -1)[i][tile_side];
      own[i][tile_side + 1] = neighbour(0, 1)[i][1];
    }
  }

  int tiles_per_side_;
  std::vector<Tile> tiles_;
};

offramp::Variable<double> define_field(const offramp::Run& run, const char* name, int side) {
  auto field = run.define<double>(name, {side, side});
  field.set_ghosts({1, 1}, {1, 1});
  field.set_dimensions("y, x");
  field.set_mesh("square", OFFRAMP_NODES);
  return field;
}

void write_tiles(const Square& square, const offramp::Variable<double>& u,
                 const offramp::Variable<double>& v) {
  // An exception must not leave a parallel region, so it is carried out.
  std::exception_ptr failure;
#pragma omp parallel for
  for (const Tile& tile : square.tiles()) {
    try {
      const offramp::Extents start{tile.row * tile_side, tile.column * tile_side};
      u.write_block(start, {tile_side, tile_side}, tile.u);
      v.write_block(start, {tile_side, tile_side}, tile.v);
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) {
    std::rethrow_exception(failure);
  }
}

int parse_count(std::string_view text, int most) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < 1 || value > most) {
    throw std::invalid_argument("'" + std::string(text) + "' is not a number from 1 to " +
                                std::to_string(most));
  }
  return value;
}

}  // namespace

int main(int argc, char** argv) try {
  Square square(argc > 1 ? parse_count(argv[1], 256) : 4);
  const int steps = argc > 2 ? parse_count(argv[2], 1'000'000'000) : 10'000;
  const int steps_per_output = argc > 3 ? parse_count(argv[3], 1'000'000'000) : 500;

  offramp::Run run("gray_scott", argc > 4 ? argv[4] : nullptr);
  run.define_mesh("square", {.kind = OFFRAMP_MESH_UNIFORM, .ndims = 2, .spacing = {1, 1}});
  run.set_attribute("/", "feed", feed);
  run.set_attribute("/", "removal", removal);
  const auto u = define_field(run, "u", square.side());
  const auto v = define_field(run, "v", square.side());

  for (int n = 1; n <= steps; ++n) {
    square.advance();
    if (n % steps_per_output == 0) {
      const offramp::Step step(run, n, n);
      write_tiles(square, u, v);
    }
  }
  run.close();
  std::printf("%d steps on %d x %d cells\n", steps, square.side(), square.side());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "gray_scott: %s\n", error.what());
  return 1;
}
