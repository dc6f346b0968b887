// What the warps of one block of the one-pass kernel share: memory, barriers and the schedule.
#pragma once

#include <cuda.h>

#include <opweld/ops/hyper_connections/stages.cuh>

namespace opweld::hc {

inline constexpr int kSharedBytes = 227 * 1024;
inline constexpr int kWorkers = kSlices;  // one slice each to project, and one token each to mix
static_assert(kWorkers == kTile);

inline constexpr int kRows = kSquaresRow + 1;
inline constexpr int kGateRows = kStreams + 1;       // pre's, and the squares
inline constexpr int kOwnerRows = kRows - kPostRow;  // post's, comb's, and the squares
inline constexpr int kNormSlots = 4;

using Row = float[kTile];

// What the host decided.
struct Schedule {
  CUtensorMap weights, streams, sublayer;
  unsigned tiles;  // of the whole batch
  float share;     // 1 / d
};

// A place in a ring. A barrier that belongs to a place ends one phase for each lap.
struct Cursor {
  unsigned index = 0;
  unsigned lap = 0;

  __device__ void advance(unsigned size) {
    if (++index < size) return;
    index = 0;
    ++lap;
  }
};

// One tile's columns of this rank, as the copy engine lays them out.
template <int kChunks, bool kHasPost>
struct alignas(128) Stage {
  Columns streams[kTile][kStreams][kChunks * 32];
};

template <int kChunks>
struct alignas(128) Stage<kChunks, true> : Stage<kChunks, false> {
  Columns sublayer[kTile][kChunks * 32];
  float4 comb[kTile][kStreams];
  float4 post[kTile];
};

// The weights pass through the ring ahead of the tiles, in pieces of 8 rows and two streams.
template <int kChunks>
using Piece = float4[8][2][kChunks * 64];

// Round i of the exchange turns tile i's sums into its gates, and tile i + kLag is projected only
// when that round is over in this block. So sums need kLag slots, and no barrier to say
// that one is free. No block can then start round i + 2 * kLag before round i is over in all of
// them, so inboxes need twice as many slots, and no such barrier either.
template <int kChunks>
struct alignas(128) Exchange {
  // Narrow tiles come faster, so more of them have to be in the exchange at once.
  static constexpr int kLag = kChunks == 1 ? 3 : 2;

  Row sums[kLag][kSlices][kRows];
  Row inbox[2 * kLag][kMostRanks][kGateRows];
  Row owned_inbox[kMostRanks][kOwnerRows];

  float norm_inbox[kNormSlots][kTile][kMostRanks];
  ptx::Barrier summed[kLag], arrived[2 * kLag];
  ptx::Barrier owned, owned_read, norm_arrived[kNormSlots];
};

template <Form kForm, int kChunks>
struct Shared : Exchange<kChunks> {
  using Tile = Stage<kChunks, has_post(kForm)>;
  static constexpr int kPieces = 2 * kGroups<kForm>;
  static constexpr int kStages = kChunks == 1 ? 8 : has_post(kForm) ? 4 : 5;
  // About 64 KB cover memory's latency. More only make a block's first tile wait behind others'.
  static constexpr int kInFlight = kChunks == 1 ? 3 : 2;

  Tile ring[kStages];
  float4 gates[kStages][kTile];
  float scales_down[kWorkers][kGroups<kForm>][8];
  Columns norm_weight[kChunks * 32];
  Columns y[2][kTile][kChunks * 32];  // waiting for their norm
  ptx::Barrier piece_loaded[kPieces], piece_read[kPieces];
  ptx::Barrier loaded[kStages], posted[kStages], gated[kStages], freed[kStages];

  // The pieces end where the ring wraps, so the first tiles need not wait for them if there is
  // room.
  __device__ Piece<kChunks>& piece(int index) {
    static_assert(sizeof(Piece<kChunks>) == sizeof(Stage<kChunks, false>));
    return reinterpret_cast<Piece<kChunks>&>(ring[(index + 2 * kStages - kPieces) % kStages]);
  }

  // One warp calls this.
  __device__ void initialise_barriers() {
    const auto each = [](auto& barriers, int arrivals) {
      if (lane_id() < std::size(barriers)) barriers[lane_id()].initialise(arrivals);
    };
    each(piece_loaded, 1);
    each(piece_read, kWorkers);
    each(loaded, 1);
    each(posted, kWorkers);
    each(gated, 1);
    each(freed, kWorkers);
    each(this->summed, kWorkers);
    each(this->arrived, 1);
    each(this->norm_arrived, 1);
    if (lane_id() == 0) this->owned.initialise(1);
    if (lane_id() == 0) this->owned_read.initialise(1);
  }

  // Sums over ranks always have 16 terms. The block's first 256 threads call this.
  __device__ void clear_missing_ranks(unsigned ranks) {
    const unsigned index = threadIdx.x;
#pragma unroll 1
    for (unsigned rank = ranks; rank < kMostRanks; ++rank) {
      if (index < kOwnerRows * kTile) this->owned_inbox[rank][index / kTile][index % kTile] = 0;
      if (index < kNormSlots * kTile) this->norm_inbox[index / kTile][index % kTile][rank] = 0;
      if (index >= 2 * this->kLag * kGateRows * kTile) continue;
      this->inbox[index / kTile / kGateRows][rank][index / kTile % kGateRows][index % kTile] = 0;
    }
  }
};

// The grid is ranks by clusters, and the clusters take tiles in turn.
template <class T, Form kForm, int kChunks>
struct Block {
  using Memory = Shared<kForm, kChunks>;
  static_assert(sizeof(Memory) <= kSharedBytes);

  const Problem<T, kForm>& p;
  const Schedule& schedule;
  Memory& shared;

  __device__ static unsigned rank() { return blockIdx.x; }
  __device__ static unsigned ranks() { return gridDim.x; }
  __device__ static int first_column() { return rank() * kChunks * kRankColumns; }
  __device__ static int first_token(unsigned tile) {
    return (tile * gridDim.y + blockIdx.y) * kTile;
  }

  __device__ bool has(unsigned tile) const {
    return tile * gridDim.y + blockIdx.y < schedule.tiles;
  }
  __device__ int tokens() const { return static_cast<int>(p.tokens); }
  __device__ bool has_norm() const { return has_sinkhorn(kForm) && p.norm_weight != nullptr; }
};

}  // namespace opweld::hc
