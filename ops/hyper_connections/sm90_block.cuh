// What the warps of one block of the one-pass kernel share: memory, barriers and the schedule.
#pragma once

#include <cuda.h>

#include <opweld/ops/hyper_connections/stages.cuh>

namespace opweld::hc {

inline constexpr int kMostStages = 12;
inline constexpr int kMixers = 4;
inline constexpr int kRows = kSquaresRow + 1;
inline constexpr int kGateRows = kStreams + 1;       // pre's, and the squares
inline constexpr int kOwnerRows = kRows - kPostRow;  // post's, comb's, and the squares
inline constexpr int kNormSlots = 4;

// The weights pass through the ring ahead of the tiles, in pieces of 8 rows and two streams.
template <Form kForm>
inline constexpr int kPieces = 2 * kGroups<kForm>;

using Row = float[kTile];

// What the host decided.
struct Schedule {
  CUtensorMap weights, streams, sublayer;
  Division division;
  int tiles;  // of the whole batch
  int stages;
  int stage_bytes;
  float share;                           // 1 / d
  int early_weights, early_tiles, once;  // TUNING
};

// A place in the ring. Barriers that belong to a stage end one phase for each lap.
struct Cursor {
  int stage = 0;
  unsigned lap = 0;

  __device__ void advance(int stages) {
    if (++stage < stages) return;
    stage = 0;
    ++lap;
  }
};

// One tile's columns of this rank.
template <class T>
struct Stage {
  std::byte* first;
  int columns;

  // Unit kStreams is the sublayer's output.
  __device__ T* unit(int token, int index) const {
    return reinterpret_cast<T*>(first) +
           (index < kStreams ? token * kStreams + index : kTile * kStreams + token) * columns;
  }
  // The rows of comb and then post, in the order of post_streams.
  __device__ float4* shares(int token, int index) const {
    return reinterpret_cast<float4*>(unit(kTile, kStreams)) +
           (index < kStreams ? token * kStreams + index : kTile * kStreams + token);
  }

  static int bytes(Form form, int columns) {
    const int streams = kTile * kStreams * columns * static_cast<int>(sizeof(T));
    return has_post(form) ? streams + streams / kStreams + kTile * (kStreams + 1) * 16 : streams;
  }
};

// Round i of the exchange turns tile i's sums into its gates. Sums are written only when round
// i - kLead is over in this block, so they need kLead slots and no barrier to say that one is free.
// No block can then start round i + 2 * kLead before round i is over in all of them, so inboxes
// need twice as many slots, and no such barrier either.
template <class T, int kChunks>
struct alignas(128) Shared {
  // Tiles of one chunk a slice come faster, so more of them have to be in the exchange at once.
  static constexpr int kLead = kChunks == 1 ? 3 : 2;

  Row sums[kLead][kMostSlices][kRows];
  Row inbox[2 * kLead][kMostRanks][kGateRows];
  Row owned_inbox[kMostRanks][kOwnerRows];
  float4 gates[kMostStages][kTile];
  float norm_inbox[kNormSlots][kTile][kMostRanks];
  Columns norm_weight[kChunks][32];
  Columns y[2][kTile][kChunks][32];  // waiting for their norm

  ptx::Barrier piece_loaded[kPieces<Form::Pre>], piece_read[kPieces<Form::Pre>];
  ptx::Barrier loaded[kMostStages], posted[kMostStages], gated[kMostStages], freed[kMostStages];
  ptx::Barrier summed[kLead], arrived[2 * kLead], owned, owned_read, norm_arrived[kNormSlots];

  // One warp calls this.
  __device__ void initialise(int slices) {
    const auto each = [](auto& barriers, int arrivals) {
      if (lane_id() < sizeof barriers / sizeof(ptx::Barrier))
        barriers[lane_id()].initialise(arrivals);
    };
    each(piece_loaded, 1);
    each(piece_read, slices);
    each(loaded, 1);
    each(posted, kMixers);
    each(gated, 1);
    each(freed, kMixers);
    each(summed, slices);
    each(arrived, 1);
    each(norm_arrived, 1);
    if (lane_id() == 0) owned.initialise(1);
    if (lane_id() == 0) owned_read.initialise(1);
  }
};

// The grid is ranks by clusters, and the clusters take tiles in turn.
template <class T, Form kForm, int kChunks>
struct Block {
  static constexpr int kLead = Shared<T, kChunks>::kLead;

  const Problem<T, kForm>& p;
  const Schedule& schedule;
  Shared<T, kChunks>& shared;  // the ring follows it

  __device__ static unsigned rank() { return blockIdx.x; }
  __device__ static unsigned ranks() { return gridDim.x; }
  // The rank that runs a tile's Sinkhorn. There are 8 ranks or 16.
  __device__ static unsigned owner(unsigned tile) { return tile & (ranks() - 1); }
  __device__ static int first_token(unsigned tile) {
    return (tile * gridDim.y + blockIdx.y) * kTile;
  }

  __device__ bool has(unsigned tile) const {
    return tile * gridDim.y + blockIdx.y < schedule.tiles;
  }
  __device__ int tokens() const { return static_cast<int>(p.tokens); }
  __device__ int columns() const { return schedule.division.columns(); }
  __device__ bool has_norm() const { return has_sinkhorn(kForm) && p.norm_weight != nullptr; }
  __device__ void advance(Cursor& cursor) const { cursor.advance(schedule.stages); }

  __device__ Stage<T> stage(int index) const {
    return {reinterpret_cast<std::byte*>(&shared + 1) + index * schedule.stage_bytes, columns()};
  }
  // The pieces end where the ring wraps, so the first tiles need not wait for them if there is
  // room.
  __device__ std::byte* piece(int index) const {
    int place = index - kPieces<kForm>;
    place += schedule.stages;
    return stage(place < 0 ? place + schedule.stages : place).first;
  }
};

}  // namespace opweld::hc
