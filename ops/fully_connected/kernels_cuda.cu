// Which CUDA kernel takes which product. The thresholds were measured on an H100.
#include <algorithm>
#include <cmath>
#include <opweld/ops/fully_connected/cublaslt.cuh>
#include <opweld/ops/fully_connected/definitions.hpp>
#include <opweld/ops/fully_connected/launches.cuh>
#include <opweld/ops/fully_connected/sm90_times.cuh>
#include <utility>
#include <vector>

namespace opweld::fc {
namespace {

int64_t round_up(int64_t extent, int64_t unit) { return ceil_div(extent, unit) * unit; }

// Whether rows of this width do not all start at multiples of 16 bytes.
template <class T>
bool ragged(int64_t width) {
  return width * sizeof(T) % 16 != 0;
}

template <class T>
bool has_ragged_operand(const FullyConnected<T>& op) {
  return ragged<T>(op.k) || ragged<T>(op.weight.dim(1));
}

template <class T>
bool within_limits(const FullyConnected<T>& op) {
  const auto [least, most] = std::minmax<int64_t>({op.m, op.k, op.n});
  return least > 0 && most <= kMostExtent;
}

template <class T>
bool on_hopper(const FullyConnected<T>& op) {
  return within_limits(op) && has_hopper_kernels();
}

// ---- cuBLASLt. Its own activations are not used: its GELU is the tanh form, and its ReLU does not
// promise to keep NaN. ----

template <class T>
constexpr cudaDataType kType = std::is_same_v<T, float> ? CUDA_R_32F
                               : std::is_same_v<T, f16> ? CUDA_R_16F
                                                        : CUDA_R_16BF;

// The start of the scratch is cuBLASLt's: room for a sum in 16 parts, up to 8 MiB.
#define OPWELD_LT_BYTES "256 * min(256 + size(...) * ceil_div(" OPWELD_FC_N ", 4), 32768)"

template <class T>
std::span<std::byte> workspace(const Problem<T>& p, const Cuda& gpu) {
  const int64_t bytes = 256 * std::min<int64_t>(256 + p.m * ceil_div(p.n, 4), 32768);
  return {gpu.scratch<std::byte>(), static_cast<size_t>(bytes)};
}

// Straight into y, and the activation follows in place.
template <class T>
void cublaslt(const FullyConnected<T>& op, Cuda gpu) {
  Problem<T> p = op.problem();
  const lt::Product product{kType<T>, kType<T>, p.x, p.weight, p.bias,
                            p.y,      p.m,      p.k, p.n,      p.transposed};
  if (!lt::multiply(product, workspace(p, gpu), gpu.stream())) return launch_general(p, gpu);
  p.bias = nullptr;
  if (p.activation != Activation::None) launch_finish<T, T>(p, p.y, p.n, gpu);
}

// ReLU is exact on a rounded sum, and GELU is not. cuBLASLt's kernels for few or ragged rows may
// add the bias to a rounded sum, and with many ragged rows they are slow.
template <Half T>
bool suits_cublaslt(const FullyConnected<T>& op) {
  if (op.activation == Activation::Gelu) return false;
  return op.m <= kFewRows ? !op.bias.given() : !ragged<T>(op.k) && !ragged<T>(op.n);
}

// On Hopper it gets no ragged rows, for which our kernels are faster.
template <class T>
bool takes_cublaslt(const FullyConnected<T>& op) {
  if constexpr (Half<T>) {
    if (!suits_cublaslt(op) || (on_hopper(op) && has_ragged_operand(op))) return false;
  } else if (on_hopper(op) && op.k >= kLeastGatheredDepth) {
    return false;
  }
  return within_limits(op) && lt::available();
}

// The sums in f32 are worth a second pass only while they stay in the cache.
constexpr int64_t kMostStagedSums = 8'000'000;

// ---- Aligned halves ----

Shape shape_of(const auto& op) { return {op.m, op.k, op.n}; }

bool prefers_direct(const Shape& shape) {
  return tiles::direct_tiling(shape).time <= tiles::persistent_pairing(shape).time;
}

// cuBLASLt has tiles of many more shapes, and wins where ours fill the multiprocessors badly.
template <Half T>
bool prefers_cublaslt(const FullyConnected<T>& op) {
  const Shape shape = shape_of(op);
  if (op.m <= 32 || ragged<T>(op.n) || static_cast<double>(op.m * op.n) * op.k < 2e8) return false;
  if (op.activation == Activation::Gelu && op.m * op.n > kMostStagedSums) return false;
  // In microseconds. An activation takes a second pass.
  const float pass = op.activation == Activation::None ? 0 : 1.5F + real(op.m * op.n) / 1e6F;
  const float theirs = 3.6F + 1.05F * ideal_time(shape) + pass;
  return theirs <
             std::min(tiles::direct_tiling(shape).time, tiles::persistent_pairing(shape).time) &&
         lt::available();
}

template <Half T>
bool takes_tiles(const FullyConnected<T>& op) {
  return !has_ragged_operand(op) && on_hopper(op) && !prefers_cublaslt(op);
}

template <Half T>
void direct(const FullyConnected<T>& op, Cuda gpu) {
  launch_direct(op.problem(), {op.k, op.weight.dim(1)}, gpu);
}

template <Half T>
bool takes_direct(const FullyConnected<T>& op) {
  return takes_tiles(op) && prefers_direct(shape_of(op));
}

template <Half T>
void persistent(const FullyConnected<T>& op, Cuda gpu) {
  launch_persistent(op.problem(), {op.k, op.weight.dim(1)}, gpu);
}

template <Half T>
bool takes_persistent(const FullyConnected<T>& op) {
  return takes_tiles(op) && std::isfinite(tiles::persistent_pairing(shape_of(op)).time);
}

// ---- Halves with ragged rows, through padded copies ----

// Whole lines of the cache, where that adds at most half.
int64_t padded_width(int64_t width) { return round_up(width, width < 128 ? 8 : 64); }

// Hands out parts of the scratch.
class Spare {
 public:
  explicit Spare(std::byte* start) : next_(start) {}

  template <class T>
  T* take(int64_t count) {
    return reinterpret_cast<T*>(std::exchange(next_, next_ + round_up(count * sizeof(T), 256)));
  }

  // Points `matrix` at its copy, if it needs one.
  template <Half T>
  Padding pad(const T*& matrix, int64_t height, int64_t width, int64_t new_height,
              int64_t new_width) {
    if (height == new_height && width == new_width) return {};
    T* const copy = take<T>(new_height * new_width);
    return {std::exchange(matrix, copy), copy, height, width, new_height, new_width};
  }

 private:
  std::byte* next_;
};

#define OPWELD_PADDED_X_BYTES \
  "min(" OPWELD_FC_K " % 8, 1) * (256 + 2 * size(...) * (" OPWELD_FC_K " + 63))"
#define OPWELD_PADDED_WEIGHT_BYTES "(256 + 2 * (w0 + 7) * (w1 + 63))"

// `packed` is the weight with padded rows, or null.
template <Half T>
void pad_and_multiply(const FullyConnected<T>& op, const T* packed, const Cuda& gpu) {
  Problem<T> p = op.problem();
  const auto pitch = [](int64_t width) { return ragged<T>(width) ? padded_width(width) : width; };
  const int64_t height = op.weight.dim(0), width = op.weight.dim(1);
  const Pitches pitches{pitch(p.k), pitch(width)};
  Spare spare(gpu.scratch<std::byte>());
  const Padding x = spare.pad(p.x, p.m, p.k, p.m, pitches.x);
  if (packed != nullptr) p.weight = packed;
  launch_padding(
      x, packed != nullptr ? Padding{} : spare.pad(p.weight, height, width, height, pitches.weight),
      gpu);
  (prefers_direct(shape_of(p)) ? launch_direct<T> : launch_persistent<T>)(p, pitches, gpu);
}

template <Half T>
void padded(const FullyConnected<T>& op, Cuda gpu) {
  pad_and_multiply<T>(op, nullptr, gpu);
}

// A copy of a large operand would take longer than the product with a few rows.
template <Half T>
bool takes_padded(const FullyConnected<T>& op) {
  const auto [few, many] = std::minmax<int64_t>({op.m, op.n});
  const bool gathers = ragged<T>(op.m > op.n ? op.k : op.weight.dim(1)) &&
                       few <= std::clamp<int64_t>(many / 24, 224, 512) && many * op.k > 2'000'000 &&
                       op.k >= kLeastGatheredDepth;
  return has_ragged_operand(op) && !gathers && on_hopper(op);
}

template <Half T>
void packed(const FullyConnected<T>& op, Cuda gpu) {
  pad_and_multiply(op, gpu.packed<T>(), gpu);
}

template <Half T>
bool worth_packing(const FullyConnected<T>& op) {
  const int64_t width = op.weight.dim(1);
  return ragged<T>(width) && 2 * padded_width(width) <= 3 * width;
}

template <Half T>
std::vector<T> padded_weight(const FullyConnected<T>& op) {
  if (!worth_packing(op)) return {};
  const int64_t height = op.weight.dim(0), width = op.weight.dim(1), pitch = padded_width(width);
  std::vector<T> rows(height * pitch, T{0});
  for (int64_t row = 0; row < height; ++row) {
    std::copy_n(op.weight.data() + row * width, width, rows.data() + row * pitch);
  }
  return rows;
}

// cuBLASLt on padded operands, into sums in f32.
template <Half T>
void cublaslt_staged(const FullyConnected<T>& op, Cuda gpu) {
  const Problem<T> p = op.problem();
  Problem<T> q = p;
  q.k = round_up(p.k, 8), q.n = round_up(p.n, 8);
  Spare spare(gpu.scratch<std::byte>() + workspace(p, gpu).size());
  launch_padding(spare.pad(q.x, p.m, p.k, p.m, q.k),
                 p.transposed ? spare.pad(q.weight, p.n, p.k, q.n, q.k)
                              : spare.pad(q.weight, p.k, p.n, q.k, q.n),
                 gpu);
  auto* const sums = spare.take<float>(q.m * q.n);
  const lt::Product product{kType<T>, CUDA_R_32F, q.x, q.weight, nullptr,
                            sums,     q.m,        q.k, q.n,      q.transposed};
  if (!lt::multiply(product, workspace(p, gpu), gpu.stream())) return launch_general(p, gpu);
  launch_finish(p, sums, q.n, gpu);
}

template <Half T>
bool takes_cublaslt_staged(const FullyConnected<T>& op) {
  if (on_hopper(op) && (has_ragged_operand(op) || ragged<T>(op.n))) return false;
  return within_limits(op) && !suits_cublaslt(op) && lt::available();
}

// ---- In one piece ----

template <class T>
void narrow(const FullyConnected<T>& op, Cuda gpu) {
  launch_narrow(op.problem(), gpu);
}

// It goes further where the others would need two launches, or leave most of their tiles empty. It
// reads a transposed weight in longer runs.
template <class T>
bool takes_narrow(const FullyConnected<T>& op) {
  if (!on_hopper(op)) return false;
  const bool saves_launch = has_ragged_operand(op) || (!Half<T> && op.m > kFewRows);
  const int most = op.n < 128 ? 6 : (saves_launch ? 3 : 1) + (op.transposed ? 1 : 0);
  return narrow_trips<T>(op.m, op.k, op.n) <= most;
}

template <class T>
void few_rows(const FullyConnected<T>& op, Cuda gpu) {
  launch_few_rows(op.problem(), gpu);
}

// Its tiles are half as wide as the others', which counts where only they fill the
// multiprocessors. In f32 it also saves a launch.
template <class T>
bool takes_few_rows(const FullyConnected<T>& op) {
  if (op.m > kFewRows || has_ragged_operand(op) || !on_hopper(op)) return false;
  if (!Half<T> || op.n <= (op.k < 8192 ? 768 : 1024)) return true;
  return op.k <= 8192 && ceil_div(op.n, 64) <= resident_clusters(2) &&
         ceil_div(op.n, 128) > resident_clusters(4);
}

template <Half T>
void gathered(const FullyConnected<T>& op, Cuda gpu) {
  launch_gathered(op.problem(), gpu);
}

void split_floats(const FullyConnected<float>& op, Cuda gpu) { launch_gathered(op.problem(), gpu); }

template <class T>
void general(const FullyConnected<T>& op, Cuda gpu) {
  launch_general(op.problem(), gpu);
}

const auto kGathers =
    when([](const auto& op) { return op.k >= kLeastGatheredDepth && on_hopper(op); });

}  // namespace

OPWELD_KERNEL(FullyConnected, Cuda, narrow, aligned(16),
              when([](const auto& op) { return takes_narrow(op); }));
OPWELD_KERNEL(FullyConnected, Cuda, few_rows, aligned(16),
              when([](const auto& op) { return takes_few_rows(op); }));
OPWELD_KERNEL(FullyConnected, Cuda, packed, aligned(16),
              pack([](const auto& op) { return padded_weight(op); }),
              scratch(OPWELD_PADDED_X_BYTES),
              when([](const auto& op) { return worth_packing(op) && on_hopper(op); }));
OPWELD_KERNEL(FullyConnected, Cuda, padded, aligned(16),
              scratch(OPWELD_PADDED_X_BYTES " + min(w1 % 8, 1) * " OPWELD_PADDED_WEIGHT_BYTES),
              when([](const auto& op) { return takes_padded(op); }));
OPWELD_KERNEL(FullyConnected, Cuda, direct, aligned(16),
              when([](const auto& op) { return takes_direct(op); }));
OPWELD_KERNEL(FullyConnected, Cuda, persistent, aligned(16),
              when([](const auto& op) { return takes_persistent(op); }));
OPWELD_KERNEL(FullyConnected, Cuda, cublaslt, aligned(16), scratch(OPWELD_LT_BYTES),
              when([](const auto& op) { return takes_cublaslt(op); }));
OPWELD_KERNEL(FullyConnected, Cuda, cublaslt_staged, aligned(16),
              scratch(OPWELD_LT_BYTES " + " OPWELD_PADDED_X_BYTES
                                      " + min(w0 % 8 + w1 % 8, 1) * " OPWELD_PADDED_WEIGHT_BYTES
                                      " + 256 + 4 * size(...) * (" OPWELD_FC_N " + 7)"),
              when([](const auto& op) { return takes_cublaslt_staged(op); }));
OPWELD_KERNEL(FullyConnected, Cuda, gathered, scratch("2 * " OPWELD_FC_GATHERED_ELEMENTS),
              kGathers);
OPWELD_KERNEL(FullyConnected, Cuda, split_floats, scratch("6 * " OPWELD_FC_GATHERED_ELEMENTS),
              kGathers);
OPWELD_KERNEL(FullyConnected, Cuda, general);

}  // namespace opweld::fc
