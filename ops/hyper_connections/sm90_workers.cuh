// The warps of the one-pass kernel that touch the streams: the loader, workers and mixers.
#pragma once

#include <opweld/ops/hyper_connections/sm90_block.cuh>

namespace opweld::hc {

// Memory can be busy with these while the block sets itself up, and while the kernel ahead ends.
template <class T, Form kForm, int kWords>
__device__ void prefetch(const Block<T, kForm, kWords>& block, int warp) {
  // In a short launch, more than the first tile would only hold up the weights.
  const unsigned early_tiles = block.tiles > 8 ? 4 : 1;
  if (lane_id() != 0) return;
  if (warp == 0) {
    ptx::prefetch_map(&block.schedule.weights);
    ptx::prefetch_map(&block.schedule.streams);
    if (has_post(kForm)) ptx::prefetch_map(&block.schedule.sublayer);
  } else if (warp == 1) {
    if (blockIdx.y == 0) prefetch_weights(block.p, block.rank, block.ranks());
  } else if (const unsigned tile = warp - 2; tile < early_tiles) {
    const int first = block.first_token(tile);
    prefetch_tokens(block.p, first, ::min(kTile, block.tokens() - first), block.rank,
                    block.ranks());
  }
}

// The maps count columns in elements of 8 bytes.
template <class T, Form kForm, int kWords>
__device__ void load_piece(const Block<T, kForm, kWords>& block, int piece) {
  ptx::Barrier& loaded = block.shared.piece_loaded[piece];
  loaded.expect_as_warp(sizeof(Piece<kWords>));
  ptx::copy_box(block.shared.piece(piece), &block.schedule.weights,
                {block.first_column() / 2, 0, piece * 4}, loaded);
}

// One lane asks for as many of the weights as the ring holds.
template <class T, Form kForm, int kWords>
__device__ void start_loading(const Block<T, kForm, kWords>& block) {
  using Memory = Shared<kForm, kWords>;
  if (block.lane != 0) return;
  ptx::wait_for_earlier_kernel();
  constexpr int kAhead = std::min<int>(Memory::kPieces, Memory::kStages);
#pragma unroll
  for (int piece = 0; piece < kAhead; ++piece) load_piece(block, piece);
  if (!block.has_norm()) return;
  Memory& shared = block.shared;
  shared.norm_weight_loaded.expect_as_warp(sizeof shared.norm_weight);
  ptx::copy_bytes(shared.norm_weight, block.p.norm_weight + block.first_column(),
                  sizeof shared.norm_weight, shared.norm_weight_loaded);
}

// That lane then keeps the ring full.
template <class T, Form kForm, int kWords>
__device__ void run_loader(const Block<T, kForm, kWords>& block) {
  using Memory = Shared<kForm, kWords>;
  if (block.lane != 0) return;
  const Schedule& schedule = block.schedule;
  Memory& shared = block.shared;
  const auto tile_corner = [&](unsigned tile) {
    return int3{block.first_column() / 4, 0, block.first_token(tile)};
  };

#pragma unroll
  for (int piece = Memory::kStages; piece < Memory::kPieces; ++piece) {
    shared.piece_read[piece - Memory::kStages].wait(0);
    load_piece(block, piece);
  }
  Cursor at;
  Cursor behind;
  for (unsigned tile = 0; tile < block.tiles; ++tile, at.advance(Memory::kStages)) {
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

// Worker w keeps slice w of the weights in its registers, and projects that slice of every tile. It
// also does all the elementwise work of each tile's token w. Where registers allow, that second job
// goes to the mixers, and each kind of warp fills the other's stalls.
enum class Jobs { Project, Mix, Both };

template <class T, Form kForm, int kWords, Jobs kJobs>
class Worker {
  static constexpr bool kProjects = kJobs != Jobs::Mix;
  static constexpr bool kMixes = kJobs != Jobs::Project;
  using Memory = Shared<kForm, kWords>;
  using Tile = typename Memory::Tile;
  static constexpr unsigned kLag = Memory::kLag;
  // Beside a wide rank's weights there are few registers left.
  static constexpr int kPostWords = kProjects ? 2 : 4;

 public:
  __device__ Worker(const Block<T, kForm, kWords>& block, int index)
      : block_(block), shared_(block.shared), index_(index) {}

  __device__ void run() {
    if (kProjects) load_weights();
    if (kMixes && block_.has_norm()) shared_.norm_weight_loaded.wait(0);
    Cursor at;
    Cursor behind;  // kLag tiles earlier
    unsigned slot = 0;
#pragma unroll 1
    for (unsigned tile = 0; tile < (kMixes ? block_.rounds() : block_.tiles) + kLag; ++tile) {
      if (tile >= kLag) {
        shared_.gated[behind.index].wait(behind.lap);
        if constexpr (kMixes) {
          mix(tile - kLag, behind.index, slot);
          shared_.freed[behind.index].arrive();
        }
        behind.advance(Memory::kStages);
      }
      if (tile < block_.tiles) {
        if constexpr (has_post(kForm) && kMixes) {
          shared_.loaded[at.index].wait(at.lap);
          each_token([&](int t) { post(tile, t, shared_.ring[at.index]); });
          shared_.posted[at.index].arrive();
        }
        if constexpr (kProjects) {
          (has_post(kForm) ? shared_.posted : shared_.loaded)[at.index].wait(at.lap);
          project(shared_.ring[at.index], shared_.sums[slot][index_]);
          shared_.summed[slot].arrive();
        }
      }
      at.advance(Memory::kStages);
      slot = slot + 1 < kLag ? slot + 1 : 0;
    }
  }

 private:
  // The block's first column in row `row` of a matrix that is d wide.
  template <class Element>
  __device__ Element* at(Element* matrix, int row) const {
    return matrix + (int64_t{row} * static_cast<int>(block_.p.d) + block_.first_column());
  }

  template <class Visit>
  __device__ void each_token(const Visit& visit) const {
#pragma unroll
    for (int t = 0; t < kTile; t += Memory::kMixing) visit(index_ + t);
  }

  // Where the lane's unit of this step is among a rank's four streams, counted in units.
  __device__ int unit_at(int step) const {
    const int quarter = lane_ % 4;
    const int stream = 4 * step / kWords;
    const int first = 4 * step % kWords;
    const bool in_next = first + 3 >= kWords && first + quarter >= kWords;
    return (stream * kSlices + index_) * kWords + first + quarter +
           (in_next ? (kSlices - 1) * kWords : 0);
  }

  // A group of rows comes as two pieces. HcHead's one piece serves twice.
  __device__ void load_weights() {
    constexpr int kOfGroup = Memory::kPieces / kGroups<kForm>;
    const int row = lane_ / 4;
#pragma unroll
    for (int group = 0; group < kGroups<kForm>; ++group) {
      const int first = group * kOfGroup;
#pragma unroll
      for (int i = 0; i < kOfGroup; ++i) shared_.piece_loaded[first + i].wait(0);
      const float4* weights = shared_.piece(first + row / 4 % kOfGroup)[row % 4][0];
      float4 raw[2 * kWords];
      float largest = 0;
#pragma unroll
      for (int i = 0; i < 2 * kWords; ++i) {
        raw[i] = weights[unit_at(i / 2) * 2 + i % 2];
        if constexpr (kScalesRows<T>) largest = largest_of(largest, raw[i]);
      }
      // An arrival alone can overtake loads whose values nothing has used yet.
      ptx::fence_before_copies();
#pragma unroll
      for (int i = 0; i < kOfGroup; ++i) shared_.piece_read[first + i].arrive();
      RowScale scale;
      if constexpr (kScalesRows<T>) {
        largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, 1));
        scale = RowScale(fmaxf(largest, __shfl_xor_sync(~0U, largest, 2)));
        if (lane_ % 4 == 0) shared_.scales_down[index_][group][row] = scale.down;
        __syncwarp();
      }
#pragma unroll
      for (int i = 0; i < 2 * kWords; ++i)
        weights_[i / 2][i % 2 * kGroups<kForm> + group] = split<T>(raw[i], scale);
    }
  }

  // In place. A token past the end stays zeros.
  __device__ void post(unsigned tile, int t, Tile& stage) const {
    const int token = block_.first_token(tile) + t;
    if (token >= block_.tokens()) return;
    T* out = at(block_.p.residual_out, token * kStreams);
    for_each_part<kWords, kPostWords>(lane_, [&](auto count, int /*first*/, int offset) {
      const auto place = [&](int i) {
        return reinterpret_cast<uint32_t*>(i < kStreams ? stage.streams[t][i] : stage.sublayer[t]) +
               offset;
      };
      Words<count> streams[kStreams];
      post_streams<T>(
          [&](int i) { return load_columns<count>(place(i)); },
          [&](int i) { return ptx::load_again(i < kStreams ? stage.comb[t][i] : stage.post[t]); },
          streams);
#pragma unroll
      for (int s = 0; s < kStreams; ++s) {
        store_columns(place(s), streams[s]);
        store_columns(out + (s * static_cast<int>(block_.p.d) + 2 * offset), streams[s]);
      }
    });
    ptx::fence_before_copies();
  }

  __device__ void project(const Tile& stage, Row (&result)[kRows]) const {
    const int row = lane_ / 4;
    SliceSums<T, kForm> sums;
#pragma unroll
    for (int step = 0; step < kWords; ++step) {
      sums.add(load_columns(stage.streams[row][0] + unit_at(step)),
               [&](int fragment) { return weights_[step][fragment]; });
    }
#pragma unroll
    for (int group = 0; group < kGroups<kForm>; ++group) {
      const float down = shared_.scales_down[index_][group][row];
      reinterpret_cast<float2*>(result[group * 8 + row])[lane_ % 4] = {sums.dot(group, 0, down),
                                                                       sums.dot(group, 1, down)};
    }
    if (row / 2 == lane_ % 4)
      result[kSquaresRow][row] = row % 2 == 0 ? sums.squares(0) : sums.squares(1);
  }

  __device__ void mix(unsigned round, unsigned stage, unsigned slot) const {
    if (!block_.has_norm()) return each_token([&](int t) { store_y(round, t, mixed(stage, t)); });
    if (round < kLag) return mix_and_normalise<true, false>(round, stage, slot);
    if (round < block_.tiles) return mix_and_normalise<true, true>(round, stage, slot);
    mix_and_normalise<false, true>(round, stage, slot);
  }

  // A tile's y takes the place of an earlier one's, whose norm has come. Both are in one run of
  // code, so that each fills the other's stalls.
  template <bool kHasTile, bool kHasEarlier>
  __device__ void mix_and_normalise(unsigned round, unsigned stage, unsigned slot) const {
    each_token([&](int t) {
      Words<kWords> y;
      Words<kWords> earlier;
      if constexpr (kHasTile) y = mixed(stage, t);
      if constexpr (kHasEarlier) {
        earlier =
            norm_row<T>(load_row<kWords>(shared_.y[slot][t], lane_), shared_.y_norms[stage][t],
                        load_row<kWords>(shared_.norm_weight, lane_));
      }
      if constexpr (kHasTile) {
        const float squares = sum_of_squares<T>(y);
        store_row(shared_.y[slot][t], lane_, y);
        if (lane_ == 0) shared_.y_squares[slot][t] = squares;
      }
      if constexpr (kHasEarlier) store_y(round - kLag, t, earlier);
    });
  }

  __device__ Words<kWords> mixed(unsigned stage, int t) const {
    return mix_row<T, kWords>(shared_.gates[stage][t], [&](int s) {
      return load_row<kWords>(shared_.ring[stage].streams[t][s], lane_);
    });
  }

  __device__ void store_y(unsigned tile, int t, const Words<kWords>& y) const {
    const int token = block_.first_token(tile) + t;
#pragma unroll
    for (const uint32_t word : y.word) ptx::compute_here(word);
    if (token < block_.tokens()) store_row(at(block_.p.y, token), lane_, y);
  }

  const Block<T, kForm, kWords> block_;
  Memory& shared_;
  const int index_;
  // The widest rank in f16 has no register to keep it in.
  const unsigned lane_ = kScalesRows<T> && kWords == 8 ? threadIdx.x % 32 : block_.lane;
  uint4 weights_[kWords][kFragments<kForm>];
};

}  // namespace opweld::hc
