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

// How a block's warps divide its registers. Warps change theirs in groups of four: two groups of
// workers, two more if mixing has warps of its own, and one for the other four roles.
template <Form kForm, int kWords>
struct Crew {
  static constexpr int kWeightRegisters = Rank<kWords>::kChunks * kFragments<kForm> * 4;
  static constexpr bool kMovesRegisters = has_sinkhorn(kForm);
  static constexpr bool kHasMixers = has_sinkhorn(kForm) && kWords == 4;
  static constexpr int kWorkerRegisters = kWeightRegisters + 40;
  static constexpr int kMixerRegisters = 80;
  static constexpr int kOtherRegisters = kHasMixers ? 48 : 40;
  static constexpr int kLoader = (kHasMixers ? 2 : 1) * kWorkers;  // the first of the other warps
  static constexpr int kThreads = (kLoader + 4) * 32;
};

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
template <int kWords, bool kHasPost>
struct alignas(128) Stage {
  Columns streams[kTile][kStreams][kWords * 8];
};

template <int kWords>
struct alignas(128) Stage<kWords, true> : Stage<kWords, false> {
  Columns sublayer[kTile][kWords * 8];
  float4 comb[kTile][kStreams];
  float4 post[kTile];
};

// The weights pass through the ring ahead of the tiles, in pieces of 8 rows and two streams.
template <int kWords>
using Piece = float4[8][2][kWords * 16];

// Round i of the exchange turns tile i's sums into its gates, and tile i + kLag is projected only
// when that round is over in this block. So sums need kLag slots, and no barrier to say
// that one is free. No block can then start round i + 2 * kLag before round i is over in all of
// them, so inboxes need twice as many slots, and no such barrier either.
template <int kWords>
struct alignas(128) Exchange {
  // Narrow tiles come faster, so more of them have to be in the exchange at once.
  static constexpr int kLag = kWords == 4 ? 3 : 2;

  Row sums[kLag][kSlices][kRows];
  Row inbox[2 * kLag][kMostRanks][kGateRows];
  Row owned_inbox[kMostRanks][kOwnerRows];

  float norm_inbox[kNormSlots][kTile][kMostRanks];
  ptx::Barrier summed[kLag], arrived[2 * kLag];
  ptx::Barrier owned, owned_read, norm_arrived[kNormSlots];
};

template <Form kForm, int kWords>
struct Shared : Exchange<kWords> {
  using Tile = Stage<kWords, has_post(kForm)>;
  static constexpr int kPieces = 2 * kGroups<kForm>;
  static constexpr int kStages = std::min<int>(8, (168 << 10) / sizeof(Tile));
  // About 64 KB cover memory's latency. More only make a block's first tile wait behind others'.
  static constexpr int kInFlight = kWords <= 5 ? 3 : 2;

  Tile ring[kStages];
  float4 gates[kStages][kTile];
  float scales_down[kWorkers][kGroups<kForm>][8];
  Columns norm_weight[kWords * 8];
  Columns y[2][kTile][kWords * 8];  // waiting for their norm
  ptx::Barrier piece_loaded[kPieces], piece_read[kPieces];
  ptx::Barrier loaded[kStages], posted[kStages], gated[kStages], freed[kStages];

  // The pieces end where the ring wraps, so the first tiles need not wait for them if there is
  // room.
  __device__ Piece<kWords>& piece(int index) {
    static_assert(sizeof(Piece<kWords>) == sizeof(Stage<kWords, false>));
    return reinterpret_cast<Piece<kWords>&>(ring[(index + 2 * kStages - kPieces) % kStages]);
  }

  // One warp calls this.
  __device__ void initialise_barriers() {
    const auto each = [](auto& barriers, int arrivals) {
      if (lane_id() < std::size(barriers)) barriers[lane_id()].initialise(arrivals);
    };
    each(piece_loaded, 1);
    each(piece_read, Rank<kWords>::kUsedSlices * 32);
    each(loaded, 1);
    each(posted, kWorkers * 32);
    each(gated, 2 * 32);  // the gate warp, and the sender once it has read the sums
    each(freed, kWorkers * 32);
    each(this->summed, Rank<kWords>::kUsedSlices * 32);
    each(this->arrived, 1);
    each(this->norm_arrived, 1);
    if (lane_id() == 0) this->owned.initialise(1);
    if (lane_id() == 0) this->owned_read.initialise(32);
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
template <class T, Form kForm, int kWords>
struct Block {
  using Memory = Shared<kForm, kWords>;
  static_assert(sizeof(Memory) <= kSharedBytes);

  const Problem<T, kForm>& p;
  const Schedule& schedule;
  Memory& shared;

  __device__ static unsigned rank() { return blockIdx.x; }
  __device__ static unsigned ranks() { return gridDim.x; }
  __device__ static int first_column() { return rank() * Rank<kWords>::kColumns; }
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
