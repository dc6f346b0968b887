// The warps of the one-pass kernel that touch the streams: the loader, and eight workers.
#pragma once

#include <opweld/ops/hyper_connections/sm90_block.cuh>

namespace opweld::hc {

// Memory can be busy with these while the block sets itself up, and while the kernel ahead ends.
template <class T, Form kForm, int kWords>
__device__ void prefetch(const Block<T, kForm, kWords>& block, int warp) {
  // In a short launch, more than the first tile would only hold up the weights.
  const unsigned early_tiles = block.has(8) ? 4 : 1;
  if (lane_id() != 0) return;
  if (warp == 0) {
    ptx::prefetch_map(&block.schedule.weights);
    ptx::prefetch_map(&block.schedule.streams);
    if (has_post(kForm)) ptx::prefetch_map(&block.schedule.sublayer);
  } else if (warp == 1) {
    if (blockIdx.y == 0) prefetch_weights(block.p, block.rank(), block.ranks());
  } else if (const unsigned tile = warp - 2; tile < early_tiles) {
    const int first = block.first_token(tile);
    prefetch_tokens(block.p, first, ::min(kTile, block.tokens() - first), block.rank(),
                    block.ranks());
  }
}

// One lane keeps the ring full.
template <class T, Form kForm, int kWords>
__device__ void run_loader(const Block<T, kForm, kWords>& block) {
  using Memory = Shared<kForm, kWords>;
  const Schedule& schedule = block.schedule;
  Memory& shared = block.shared;
  // The maps count columns in elements of 8 bytes.
  const auto piece_corner = [&](int piece) {
    return int3{block.first_column() / 2, piece % 2 * 2, piece / 2 * 8};
  };
  const auto tile_corner = [&](unsigned tile) {
    return int3{block.first_column() / 4, 0, block.first_token(tile)};
  };

  ptx::wait_for_earlier_kernel();

#pragma unroll
  for (int piece = 0; piece < Memory::kPieces; ++piece) {
    if (piece >= Memory::kStages) shared.piece_read[piece - Memory::kStages].wait(0);
    shared.piece_loaded[piece].expect_as_warp(sizeof(Piece<kWords>));
    ptx::copy_box(shared.piece(piece), &schedule.weights, piece_corner(piece),
                  shared.piece_loaded[piece]);
  }
  Cursor at;
  Cursor behind;
  for (unsigned tile = 0; block.has(tile); ++tile, at.advance(Memory::kStages)) {
    if (tile >= Memory::kInFlight) {
      shared.loaded[behind.index].wait(behind.lap);
      behind.advance(Memory::kStages);
    }
    if (at.lap > 0) {
      shared.freed[at.index].wait(at.lap - 1);
    } else if (const int piece = at.index + Memory::kPieces - Memory::kStages; piece >= 0) {
      shared.piece_read[piece].wait(0);
    }
    auto& stage = shared.ring[at.index];
    ptx::Barrier& loaded = shared.loaded[at.index];
    if constexpr (has_post(kForm)) {
      const int64_t first = block.first_token(tile);
      const int post_bytes =
          ::min(kTile, block.tokens() - block.first_token(tile)) * sizeof(float4);
      loaded.expect_as_warp(sizeof stage.streams + sizeof stage.sublayer +
                            post_bytes * (kStreams + 1));
      ptx::copy_bytes(stage.comb, block.p.comb_in + first * kStreams * kStreams,
                      post_bytes * kStreams, loaded);
      ptx::copy_bytes(stage.post, block.p.post_in + first * kStreams, post_bytes, loaded);
      ptx::copy_box(stage.sublayer, &schedule.sublayer, tile_corner(tile), loaded);
    } else {
      loaded.expect_as_warp(sizeof stage.streams);
    }
    ptx::copy_box(stage.streams, &schedule.streams, tile_corner(tile), loaded);
  }
}

// Worker w keeps slice w of the weights, if there is one, in its registers, and projects that slice
// of every tile. It also does all the elementwise work of each tile's token w. Where registers
// allow, two warps share those two jobs, and each fills the other's stalls.
enum class Jobs { Project, Mix, Both };

template <class T, Form kForm, int kWords, Jobs kJobs>
class Worker {
  static constexpr int kChunks = Rank<kWords>::kChunks;
  static constexpr bool kProjects = kJobs != Jobs::Mix;
  static constexpr bool kMixes = kJobs != Jobs::Project;
  using Memory = Shared<kForm, kWords>;
  using Tile = typename Memory::Tile;
  static constexpr unsigned kLag = Memory::kLag;
  // Beside two chunks' weights there are few registers left.
  static constexpr int kPostWords = kChunks == 1 ? 4 : 2 - kWords % 2;

 public:
  __device__ Worker(const Block<T, kForm, kWords>& block, int index)
      : block_(block), shared_(block.shared), index_(index) {}

  __device__ void run() {
    const bool normalises = kMixes && block_.has_norm();
    if (normalises) load_norm_weight();
    const bool projects =
        kProjects && (Rank<kWords>::kUsedSlices == kWorkers || index_ < Rank<kWords>::kUsedSlices);
    if (projects) load_weights();
    Cursor at;
    Cursor behind;  // kLag tiles earlier
    unsigned slot = 0;
    unsigned tile = 0;
#pragma unroll 1
    for (; tile < kLag || block_.has(tile - kLag); ++tile) {
      if (tile >= kLag) {
        shared_.gated[behind.index].wait(behind.lap);
        if constexpr (kMixes) {
          mix(tile - kLag, shared_.ring[behind.index], shared_.gates[behind.index][index_]);
          shared_.freed[behind.index].arrive();
        }
        behind.advance(Memory::kStages);
      }
      if (block_.has(tile)) {
        if constexpr (has_post(kForm) && kMixes) {
          shared_.loaded[at.index].wait(at.lap);
          post(tile, shared_.ring[at.index]);
          shared_.posted[at.index].arrive();
        }
        if (projects) {
          (has_post(kForm) ? shared_.posted : shared_.loaded)[at.index].wait(at.lap);
          project(shared_.ring[at.index], shared_.sums[slot][index_]);
          shared_.summed[slot].arrive();
        }
      }
      if (normalises && tile > kLag) normalise(tile - kLag - 1);
      at.advance(Memory::kStages);
      slot = slot + 1 < kLag ? slot + 1 : 0;
    }
    if (normalises) normalise(tile - kLag - 1);
  }

 private:
  // The block's first column in row `row` of a matrix that is d wide.
  template <class Element>
  __device__ Element* at(Element* matrix, int row) const {
    return matrix + (int64_t{row} * static_cast<int>(block_.p.d) + block_.first_column());
  }
  __device__ int token_of(unsigned tile) const { return block_.first_token(tile) + index_; }
  // Of a rank's groups of 8 columns, the one that this lane projects in a chunk.
  __device__ int projected_columns(int chunk) const {
    return (index_ * kChunks + chunk) * 4 + lane_id() % 4;
  }

  __device__ void load_norm_weight() const {
    const int columns = index_ * 32 + lane_id();
    if (columns < kWords * 8)
      shared_.norm_weight[columns] = load_columns(at(block_.p.norm_weight, 0) + columns * 8);
    ptx::sync_some<kWorkers * 32>();
  }

  // A group of rows comes as two pieces.
  __device__ void load_weights() {
    constexpr int kSteps = 2 * kStreams;  // by stream, then half of the lane's columns
#pragma unroll
    for (int group = 0; group < kGroups<kForm>; ++group) {
      float4 raw[kChunks][kSteps];
      float largest = 0;
#pragma unroll
      for (int piece = 2 * group; piece < 2 * group + 2; ++piece) {
        shared_.piece_loaded[piece].wait(0);
        const auto& row = shared_.piece(piece)[lane_id() / 4];
#pragma unroll
        for (int i = 0; i < kChunks * 4; ++i) {
          float4& weights = raw[i / 4][piece % 2 * 4 + i % 4];
          weights = row[i % 4 / 2][projected_columns(i / 4) * 2 + i % 2];
          if constexpr (kScalesRows<T>) largest = largest_of(largest, weights);
        }
        // An arrival alone can overtake loads whose values nothing has used yet.
        ptx::fence_before_copies();
        shared_.piece_read[piece].arrive();
      }
      RowScale scale;
      if constexpr (kScalesRows<T>) {
        scale = RowScale(largest_in_row(largest));
        if (lane_id() % 4 == 0) shared_.scales_down[index_][group][lane_id() / 4] = scale.down;
        __syncwarp();
      }
#pragma unroll
      for (int i = 0; i < kChunks * kSteps; ++i) {
        weights_[i / kSteps][i % kSteps * kGroups<kForm> + group] =
            split<T>(raw[i / kSteps][i % kSteps], scale);
      }
    }
  }

  // In place. A token past the end stays zeros.
  __device__ void post(unsigned tile, Tile& stage) const {
    if (token_of(tile) >= block_.tokens()) return;
    T* out = at(block_.p.residual_out, token_of(tile) * kStreams);
#pragma unroll 1
    for (int part = 0; part < kWords / kPostWords; ++part) {
      const int column = (part * 32 + lane_id()) * 2 * kPostWords;
      const auto place = [&](int i) {
        return reinterpret_cast<T*>(i < kStreams ? stage.streams[index_][i]
                                                 : stage.sublayer[index_]) +
               column;
      };
      Words<kPostWords> streams[kStreams];
      post_streams<T>(
          [&](int i) { return load_columns<kPostWords>(place(i)); },
          [&](int i) {
            return ptx::load_again(i < kStreams ? stage.comb[index_][i] : stage.post[index_]);
          },
          streams);
#pragma unroll
      for (int s = 0; s < kStreams; ++s) {
        store_columns(place(s), streams[s]);
        store_columns(out + (s * static_cast<int>(block_.p.d) + column), streams[s]);
      }
    }
    ptx::fence_before_copies();
  }

  __device__ void project(const Tile& stage, Row (&result)[kRows]) const {
    SliceSums<T, kForm> sums;
#pragma unroll
    for (int i = 0; i < kChunks * kStreams; ++i) {
      const int chunk = i / kStreams;
      const int s = i % kStreams;
      sums.add(s, load_columns(&stage.streams[lane_id() / 4][s][projected_columns(chunk)]),
               [&](int fragment) { return weights_[chunk][fragment]; });
    }
    const int row = lane_id() / 4;
#pragma unroll
    for (int group = 0; group < kGroups<kForm>; ++group) {
      const float down = shared_.scales_down[index_][group][row];
      reinterpret_cast<float2*>(result[group * 8 + row])[lane_id() % 4] = {
          sums.dot(group, 0, down), sums.dot(group, 1, down)};
    }
    if (row / 2 == lane_id() % 4)
      result[kSquaresRow][row] = row % 2 == 0 ? sums.squares(0) : sums.squares(1);
  }

  __device__ void mix(unsigned tile, const Tile& stage, float4 gates) const {
    Columns y[kChunks];
#pragma unroll
    for (int part = 0; part < kChunks; ++part) {
      y[part] = mix_columns<T>(
          gates, [&](int s) { return load_part<kWords>(stage.streams[index_][s], part); });
    }
    if (!block_.has_norm()) return store_y(tile, y);
    store_parts<kWords>(shared_.y[tile % 2][index_], y);
    const float squares = sum_of_squares<T, kWords>(y);
    // A worker is at most two tiles ahead of what the others have sent, and they are at most two
    // ahead of what they have read, so four slots are enough.
    ptx::Barrier& arrived = shared_.norm_arrived[tile % kNormSlots];
    if (index_ == 0) arrived.expect_as_warp(block_.ranks() * sizeof(Row));
    if (lane_id() < block_.ranks())
      ptx::send(lane_id(), &shared_.norm_inbox[tile % kNormSlots][index_][block_.rank()], squares,
                arrived);
    __syncwarp();
  }

  __device__ void normalise(unsigned tile) const {
    shared_.norm_arrived[tile % kNormSlots].wait(tile / kNormSlots);
    const auto* by_rank =
        reinterpret_cast<const float4*>(shared_.norm_inbox[tile % kNormSlots][index_]);
    const float squares = tree_sum<kMostRanks / 4>([&](int i) {
      const float4 four = by_rank[i];
      return (four.x + four.y) + (four.z + four.w);
    });
    const float norm = fast_inverse_rms(squares, block_.schedule.share, block_.p.rms_eps);
    Columns y[kChunks];
#pragma unroll
    for (int part = 0; part < kChunks; ++part) {
      y[part] = norm_columns<T>(load_part<kWords>(shared_.y[tile % 2][index_], part), norm,
                                load_part<kWords>(shared_.norm_weight, part));
    }
    store_y(tile, y);
  }

  __device__ void store_y(unsigned tile, const Columns (&y)[kChunks]) const {
    if (token_of(tile) < block_.tokens()) store_parts<kWords>(at(block_.p.y, token_of(tile)), y);
  }

  const Block<T, kForm, kWords>& block_;
  Memory& shared_;
  const int index_;
  uint4 weights_[kChunks][kFragments<kForm>];
};

}  // namespace opweld::hc
