// The warps of the one-pass kernel that touch the streams: the loader, and eight workers.
#pragma once

#include <opweld/ops/hyper_connections/sm90_block.cuh>

namespace opweld::hc {

// One lane keeps the ring full.
template <class T, Form kForm, int kChunks>
__device__ void run_loader(const Block<T, kForm, kChunks>& block) {
  using Memory = Shared<kForm, kChunks>;
  const Schedule& schedule = block.schedule;
  Memory& shared = block.shared;
  if (lane_id() != 0) return;
  // The maps count columns in elements of 8 bytes.
  const auto piece_corner = [&](int piece) {
    return int3{block.first_column() / 2, piece % 2 * 2, piece / 2 * 8};
  };
  const auto tile_corner = [&](unsigned tile) {
    return int3{block.first_column() / 4, 0, block.first_token(tile)};
  };

  // This keeps memory busy while the kernel ahead ends, and while the weights fill the ring.
  for (int piece = 0; piece < Memory::kPieces && blockIdx.y < schedule.early_weights; ++piece) {
    ptx::prefetch_box(&schedule.weights, piece_corner(piece));
  }
  const auto prefetch = [&](int from, int count) {
    for (int tile = from; tile < count && block.has(tile); ++tile) {
      ptx::prefetch_box(&schedule.streams, tile_corner(tile));
      if (has_post(kForm)) ptx::prefetch_box(&schedule.sublayer, tile_corner(tile));
    }
  };
  prefetch(0, schedule.early_tiles % 16);
  ptx::wait_for_earlier_kernel();

#pragma unroll
  for (int piece = 0; piece < Memory::kPieces; ++piece) {
    if (piece == Memory::kStages) prefetch(schedule.early_tiles % 16, schedule.early_tiles / 16);
    if (piece >= Memory::kStages) shared.piece_read[piece - Memory::kStages].wait(0);
    shared.piece_loaded[piece].expect_as_warp(sizeof(Piece<kChunks>));
    ptx::copy_box(shared.piece(piece), &schedule.weights, piece_corner(piece),
                  shared.piece_loaded[piece], ptx::cache_policy(false));
  }
  const uint64_t policy = ptx::cache_policy(schedule.once);
  Cursor at;
  Cursor behind;
  for (unsigned tile = 0; block.has(tile); ++tile, at.advance(Memory::kStages)) {
    if (tile >= schedule.stages) {
      shared.loaded[behind.index].wait(behind.lap);
      behind.advance(Memory::kStages);
    }  // TUNING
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
      ptx::copy_box(stage.sublayer, &schedule.sublayer, tile_corner(tile), loaded, policy);
    } else {
      loaded.expect_as_warp(sizeof stage.streams);
    }
    ptx::copy_box(stage.streams, &schedule.streams, tile_corner(tile), loaded, policy);
  }
}

// Worker w keeps slice w of the weights in its registers, and projects that slice of every tile. It
// also does all the elementwise work of each tile's token w.
template <class T, Form kForm, int kChunks>
class Worker {
  using Memory = Shared<kForm, kChunks>;
  using Tile = typename Memory::Tile;
  static constexpr unsigned kLag = Memory::kLag;
  // Beside two chunks' weights there are few registers left.
  static constexpr int kPostWords = kChunks == 1 ? 4 : 2;

 public:
  __device__ Worker(const Block<T, kForm, kChunks>& block, int index)
      : block_(block), shared_(block.shared), index_(index) {}

  __device__ void run() {
    if (block_.has_norm()) load_norm_weight();
    load_weights();
    Cursor projected;
    Cursor slot;
    unsigned mixed = 0;
    unsigned tile = 0;
#pragma unroll 1
    for (; tile < kLag || block_.has(tile - kLag); ++tile) {
      if (tile >= kLag) {
        shared_.gated[slot.index].wait(slot.lap - 1);
        mix(tile - kLag, shared_.ring[mixed], shared_.gates[slot.index][index_]);
        shared_.freed[mixed].arrive_as_warp();
        mixed = mixed + 1 < Memory::kStages ? mixed + 1 : 0;
      }
      if (block_.has(tile)) {
        shared_.loaded[projected.index].wait(projected.lap);
        if constexpr (has_post(kForm)) {
          post(tile, shared_.ring[projected.index]);
          shared_.posted.arrive_as_warp();
          shared_.posted.wait(tile);
        }
        project(shared_.ring[projected.index], shared_.sums[slot.index][index_]);
        shared_.summed[slot.index].arrive_as_warp();
      }
      if (block_.has_norm() && tile > kLag) normalise(tile - kLag - 1);
      projected.advance(Memory::kStages);
      slot.advance(kLag);
    }
    if (block_.has_norm()) normalise(tile - kLag - 1);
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

  // The first round of the exchange comes between this and any use.
  __device__ void load_norm_weight() const {
    if (index_ >= kChunks) return;
    const int columns = index_ * 32 + lane_id();
    shared_.norm_weight[columns] = load_columns(at(block_.p.norm_weight, 0) + columns * 8);
  }

  __device__ void load_weights() {
#pragma unroll
    for (int piece = 0; piece < Memory::kPieces; ++piece) {
      shared_.piece_loaded[piece].wait(0);
      const auto& row = shared_.piece(piece)[lane_id() / 4];
#pragma unroll
      for (int i = 0; i < kChunks * 4; ++i) {
        const int chunk = i / 4;
        const int step = i % 4;  // by stream of the piece, then half of the lane's columns
        weights_[chunk][(piece % 2 * 4 + step) * kGroups<kForm> + piece / 2] =
            split(row[step / 2][projected_columns(chunk) * 2 + step % 2]);
      }
      // An arrival alone can overtake loads whose values nothing has used yet.
      ptx::fence_before_copies();
      shared_.piece_read[piece].arrive_as_warp();
    }
  }

  // In place. A token past the end stays zeros.
  __device__ void post(unsigned tile, Tile& stage) const {
    if (token_of(tile) >= block_.tokens()) return;
    T* out = at(block_.p.residual_out, token_of(tile) * kStreams);
#pragma unroll 1
    for (int part = 0; part < kChunks * 4 / kPostWords; ++part) {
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
      reinterpret_cast<float2*>(result[group * 8 + row])[lane_id() % 4] = {sums.dot(group, 0),
                                                                           sums.dot(group, 1)};
    }
    if (row / 2 == lane_id() % 4)
      result[kSquaresRow][row] = row % 2 == 0 ? sums.squares(0) : sums.squares(1);
  }

  __device__ void mix(unsigned tile, const Tile& stage, float4 gates) const {
    Columns y[kChunks];
#pragma unroll
    for (int part = 0; part < kChunks; ++part) {
      y[part] = mix_columns<T>(gates, [&](int s) {
        return load_columns(&stage.streams[index_][s][part * 32 + lane_id()]);
      });
    }
    if (!block_.has_norm()) return store_y(tile, y);
    float squares = 0;
#pragma unroll
    for (int part = 0; part < kChunks; ++part) {
      shared_.y[tile % 2][index_][part * 32 + lane_id()] = y[part];
      squares = add_squares<T>(squares, y[part]);
    }
    squares = lane_sum<32>(squares);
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
      const int columns = part * 32 + lane_id();
      y[part] = norm_columns<T>(load_columns(&shared_.y[tile % 2][index_][columns]), norm,
                                load_columns(&shared_.norm_weight[columns]));
    }
    store_y(tile, y);
  }

  __device__ void store_y(unsigned tile, const Columns (&y)[kChunks]) const {
#pragma unroll
    for (int part = 0; part < kChunks; ++part) {
      ptx::store_if(token_of(tile) < block_.tokens(),
                    at(block_.p.y, token_of(tile)) + (part * 32 + lane_id()) * 8,
                    detail::bit_cast<uint4>(y[part]));
    }
  }

  const Block<T, kForm, kChunks>& block_;
  Memory& shared_;
  const int index_;
  uint4 weights_[kChunks][kFragments<kForm>];
};

}  // namespace opweld::hc
