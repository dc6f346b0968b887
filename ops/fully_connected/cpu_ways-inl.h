// The ways in which FullyConnected on the CPU multiplies a tile of x's rows by a piece of the
// weights. Each has these members, which kernels_cpu.cpp calls:
//
//   kRows                        the most rows in a tile
//   kUnit                        blocks of y start at multiples of this many columns
//   kMostPartials                room for the results of all parts, if the sum is cut
//   limits(problem)              the largest piece and block
//   prefetcher(piece, next, n)   what to ask for during the n turns of a piece
//   begin(piece)                 once for all tiles
//   multiply(...)                for each tile
#if defined(OPWELD_FC_WAYS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPWELD_FC_WAYS_INL_H
#undef OPWELD_FC_WAYS_INL_H
#else
#define OPWELD_FC_WAYS_INL_H
#endif

#include <opweld/ops/fully_connected/cpu_tiles-inl.h>

#include <bit>

#ifdef OPWELD_SIMD
HWY_BEFORE_NAMESPACE();
namespace opweld::fc::cpu::HWY_NAMESPACE {

inline constexpr int kFewRows = 48;
inline constexpr int64_t kMostParts = 16;
inline constexpr int64_t kPanel = kOuterVectors * kLanes;
// Buffers on the stack, in words.
inline constexpr int64_t kMostSums = 24576, kMostStaged = 32768, kMostWords = 512;

// Of the weights, as [K, N].
struct Piece {
  int64_t first, depth, left, columns;
};

struct Limits {
  int64_t words, columns;   // of a piece
  int64_t width = columns;  // of a block
  int64_t parts = 1;        // of the sum, which different threads may take
};

// Calls body.template operator()<count>(), for a count of 1 to kMost.
template <int kMost, class Body>
HWY_INLINE void with_constant(int64_t count, const Body& body) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_constant<kMost - 1>(count, body);
  }
  body.template operator()<kMost>();
}

// Each round turns the elements' numbers by one bit, until row and column have changed places.
HWY_INLINE void transpose(Vector (&square)[kLanes]) {
#pragma GCC unroll 4
  for (int64_t round = 1; round < kLanes; round *= 2) {
    Vector next[kLanes];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      next[i] = hn::ConcatEven(Tag{}, square[2 * i + 1], square[2 * i]);
      next[i + kLanes / 2] = hn::ConcatOdd(Tag{}, square[2 * i + 1], square[2 * i]);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kLanes; ++i) square[i] = next[i];
  }
}

template <class L>
class Way {
 public:
  using Lanes = L;
  using T = typename Lanes::Element;
  static constexpr int kRows = kOuterRows;
  static constexpr int64_t kUnit = kSlab;
  static constexpr int64_t kMostPartials = 0;

  Way(const Problem<T>& problem, const Cpu& /*cpu*/) : p(problem) {}

  static int64_t words(const Piece& piece) { return ceil_div(piece.depth, Lanes::kPerWord); }
  Prefetcher prefetcher(const Piece& /*piece*/, const Piece& next, int64_t turns) const {
    if (next.columns == 0) return {};
    if (p.transposed) return {corner(next), next.columns, next.depth, p.k, turns};
    return {corner(next), next.depth, next.columns, p.n, turns};
  }
  void begin(const Piece& /*piece*/) {}

  const Problem<T>& p;

 protected:
  const T* corner(const Piece& piece) const {
    return p.weight +
           (p.transposed ? piece.left * p.k + piece.first : piece.first * p.n + piece.left);
  }

  // `Reader` is what the strips hold.
  template <class Reader>
  void multiply_strips(Tile& tile, const T* x, int64_t rows, const Piece& piece,
                       const Strips<typename Reader::Element>& weights, float* sums) const {
    constexpr int64_t kBytes = sizeof(T);
    const int64_t k = p.k, depth = piece.depth;
    Words from{x, k * kBytes, words(piece)};
    alignas(kLineBytes) float copy[kOuterRows][kMostWords];
    if (depth * kBytes != 4 * from.count) {  // halves to widen, or half a pair
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t d = 0; d < depth; d += kLanes * Lanes::kPerWord) {
          store(along<Lanes>(x + row * k + d, depth - d), &copy[row][d / Lanes::kPerWord]);
        }
      }
      from = {copy, sizeof copy[0], from.count};
    }
    const int64_t wide = (piece.columns + kLanes - 1) / kPanel * kPanel;
    with_constant<kOuterRows>(rows, [&]<int kSome>() HWY_ATTR {
      if (wide > 0)
        outer_products<Reader, kSome, kOuterVectors>(tile, from, weights, 0, wide, sums);
      if (wide < piece.columns) {
        outer_products<Reader, kSome, 1>(tile, from, weights, wide, piece.columns, sums);
      }
    });
  }
};

// Constant weights; see cpu_packing.h.
template <class Lanes>
class Packed : public Way<Lanes> {
  using Reader = std::conditional_t<Lanes::kPerWord == 1, Lanes, typename Lanes::Words>;
  using Stored = typename Reader::Element;

 public:
  using T = typename Lanes::Element;
  using Way<Lanes>::p;

  Packed(const Problem<T>& problem, const Cpu& cpu)
      : Way<Lanes>(problem, cpu),
        all_(cpu.packed<Stored>()),
        layout_(ceil_div(problem.k, Lanes::kPerWord), problem.n) {}

  // With few rows, a piece and the next fit the first cache.
  static Limits limits(const Problem<T>& p) {
    const bool is_reused_soon = !reads_once(p) && p.m <= kFewRows;
    return {is_reused_soon ? 320 / int64_t{sizeof(Stored)} : kMostWords, kSlab};
  }
  // The four streams run on into the next piece, and from there into the next slab.
  Prefetcher prefetcher(const Piece& piece, const Piece& /*next*/, int64_t turns) const {
    const int64_t length = this->words(piece) * kStrip;
    const int64_t lead = reads_once(p) ? 2048 : length * int64_t{sizeof(Stored)};
    return {strips(piece).first, kSlab / kStrip, length, layout_.gap(), turns, lead};
  }
  void multiply(Tile& tile, const T* x, int64_t rows, const Piece& piece, float* sums) const {
    this->template multiply_strips<Reader>(tile, x, rows, piece, strips(piece), sums);
  }

 private:
  static bool reads_once(const Problem<T>& p) { return p.m <= kOuterRows && kPanel == kSlab; }

  Strips<Stored> strips(const Piece& piece) const {
    return {all_ + layout_.strip_at(piece.left) + piece.first / Lanes::kPerWord * kStrip, kStrip,
            layout_.gap()};
  }

  const Stored* all_;
  PackedLayout layout_;
};

// Many rows: each piece is first copied into strips of words.
template <class Lanes>
class Staged : public Way<Lanes> {
 public:
  using T = typename Lanes::Element;
  using Way<Lanes>::Way;
  using Way<Lanes>::p;

  // More rows of the weights would evict one another, if their length is a power of two.
  static Limits limits(const Problem<T>& p) { return {p.transposed ? kMostWords : 128, 64}; }
  void begin(const Piece& piece) {
    gap_ = round_up(this->words(piece), kLanes) * kStrip;
    for (int64_t i = 0; i < piece.columns; i += kLanes) {
      const Piece part{piece.first, piece.depth, piece.left + i,
                       std::min(kLanes, piece.columns - i)};
      float* const to = staged_ + i / kStrip * gap_ + i % kStrip;
      p.transposed ? copy_transposed(part, to) : copy(part, to);
    }
  }
  void multiply(Tile& tile, const T* x, int64_t rows, const Piece& piece, float* sums) const {
    this->template multiply_strips<typename Lanes::Words>(tile, x, rows, piece,
                                                          {staged_, kStrip, gap_}, sums);
  }

 private:
  void copy(const Piece part, float* to) const {
    const T* const from = this->corner(part);
    const int64_t n = p.n, whole = part.columns == kLanes ? part.depth : 0;
    int64_t d = 0;
    for (; d + Lanes::kPerWord <= whole; d += Lanes::kPerWord, to += kStrip) {
      store(Lanes::across(from + d * n, n), to);
    }
    for (; d < part.depth; d += Lanes::kPerWord, to += kStrip) {
      T some[Lanes::kPerWord][kLanes];
      for (int64_t i = 0; i < Lanes::kPerWord; ++i) {
        copy_some(from + (d + i) * n, d + i < part.depth ? part.columns : 0, some[i]);
      }
      store(Lanes::across(some[0], kLanes), to);
    }
  }

  void copy_transposed(const Piece part, float* to) const {
    const T* const from = this->corner(part);
    const int64_t k = p.k;
    for (int64_t d = 0; d < part.depth; d += kLanes * Lanes::kPerWord) {
      Vector square[kLanes];
#pragma GCC unroll 16
      for (int64_t i = 0; i < kLanes; ++i) {
        // Columns past the end repeat the last, and their sums are dropped.
        square[i] = along<Lanes>(from + std::min(i, part.columns - 1) * k + d, part.depth - d);
      }
      transpose(square);
#pragma GCC unroll 16
      for (int64_t i = 0; i < kLanes; ++i, to += kStrip) store(square[i], to);
    }
  }

  int64_t gap_ = 0;
  alignas(kLineBytes) float staged_[kMostStaged];
};

// Few rows and [K, N]: shallow, wide pieces, which are read where they lie.
template <class Lanes>
class InPlace : public Staged<Lanes> {
 public:
  using T = typename Lanes::Element;
  using Staged<Lanes>::Staged;
  using Staged<Lanes>::p;
  static constexpr int64_t kMostPartials = 32768;

  // A piece and the next fit the first cache, where rows a power of two apart evict one another.
  // Memory is slow on short runs, so the threads share the rows of a narrow matrix.
  static Limits limits(const Problem<T>& p) {
    constexpr int64_t kBytes = sizeof(T), kColumns = 1024 / kBytes;
    const int64_t rows = (p.n * kBytes % 2048 == 0 ? 12 : 16) * (p.m > 16 ? 2 : 1);
    const int64_t words = std::min(rows / Lanes::kPerWord * ceil_div(256, p.n), kMostWords);
    // The parts' results must be few beside the weights.
    const int64_t parts = std::min({kMostPartials / (p.m * p.n), p.k / (32 * p.m),
                                    p.k * p.n / kLeastPart, kLongRun / (p.n * kBytes), kMostParts});
    return {words, kColumns, std::min<int64_t>(kMostSums / round_up(p.m, kOuterRows), 4096),
            static_cast<int64_t>(std::bit_floor<uint64_t>(parts | 1))};
  }
  void begin(const Piece& piece) {
    if (runs_over(piece)) Staged<Lanes>::begin(piece);
  }
  void multiply(Tile& tile, const T* x, int64_t rows, const Piece& piece, float* sums) const {
    if (runs_over(piece)) return Staged<Lanes>::multiply(tile, x, rows, piece, sums);
    this->template multiply_strips<Lanes>(tile, x, rows, piece, {this->corner(piece), p.n, kStrip},
                                          sums);
  }

 private:
  static constexpr int64_t kLeastPart = 1 << 15;  // weights
  static constexpr int64_t kLongRun = 16384;      // bytes

  // Whole vectors run on into the next row, which does no harm except after the last.
  bool runs_over(const Piece& piece) const {
    const int64_t last = piece.first + round_up(piece.depth, Lanes::kPerWord) - 1;
    return last * p.n + piece.left + round_up(piece.columns, kLanes) > p.k * p.n;
  }
};

// Few rows and [N, K]: all of x is one tile, and the weights are read where they lie, once.
template <class Lanes>
class Dots : public Way<Lanes> {
 public:
  using T = typename Lanes::Element;
  using Way<Lanes>::Way;
  using Way<Lanes>::p;
  static constexpr int kRows = kLanes == 16 ? 32 : 24;  // more would not fit the registers
  static constexpr int64_t kUnit = 48;                  // whole groups of columns, in every shape

  static Limits limits(const Problem<T>& p) {
    return {std::min<int64_t>(kRoom / padded(p.m) / kLanes * kLanes, 8192), kMostSums / kRows};
  }
  // The inner loop prefetches for itself.
  Prefetcher prefetcher(const Piece& /*piece*/, const Piece& /*next*/, int64_t /*turns*/) const {
    return {};
  }

  void multiply(Tile& tile, const T* x, int64_t rows, const Piece& piece, float* sums) {
    const auto with_one_of = [&]<int... kSizes>() HWY_ATTR {
      (void)((rows <= kSizes && (multiply_padded<kSizes>(tile, x, piece, sums), true)) || ...);
    };
    with_one_of.template operator()<1, 2, 3, 4, 8, 12, 16, 24, kRows>();
  }

 private:
  static constexpr int64_t kRoom = 2 * kMostStaged;

  static int64_t padded(int64_t rows) {
    return rows <= 4 ? rows : round_up(rows, rows <= 16 ? 4 : 8);
  }

  template <int kPadded>
  void multiply_padded(const Tile& tile, const T* x, const Piece& piece, float* sums) {
    if (x != staged_from_) stage<DotShape<kPadded>::kSpan>(x, piece.depth);
    // Whole rows of the weights are taken from far apart, since memory serves long streams best.
    constexpr int64_t kColumns = DotShape<kPadded>::kColumns;
    const int64_t calls = ceil_div(piece.columns, kColumns);
    const bool is_whole = piece.depth == p.k;
    const Columns<T> weights{this->corner(piece), piece.depth,          p.k,
                             piece.columns,       is_whole ? calls : 1, is_whole ? 1 : kColumns};
    for (int64_t i = 0; i < calls; ++i) {
      dot_products<Lanes, kPadded>(tile, staged_, weights, i * weights.advance, sums);
    }
  }

  // The rows take turns, kSpan words at a time. The last is repeated as padding.
  template <int kSpan>
  HWY_NOINLINE void stage(const T* x, int64_t depth) {
    staged_from_ = x;
    const int64_t rows = padded(p.m);
    for (int64_t d = 0; d < depth; d += kLanes * Lanes::kPerWord) {
      float* const to = staged_ + d / Lanes::kPerWord * rows;
      for (int64_t row = 0; row < rows; ++row) {
        float words[kLanes];
        store(along<Lanes>(x + std::min(row, p.m - 1) * p.k + d, depth - d), words);
        for (int i = 0; i < kLanes; i += kSpan) {
          std::memcpy(to + i * rows + row * kSpan, words + i, kSpan * sizeof(float));
        }
      }
    }
  }

  const T* staged_from_ = nullptr;
  alignas(kLineBytes) float staged_[kRoom];
};

}  // namespace opweld::fc::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
#endif
