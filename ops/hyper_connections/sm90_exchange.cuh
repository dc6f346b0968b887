// The one-pass kernel's shared memory, and the three warps that turn slices' sums into
// coefficients.
//
// Work goes in steps. In step i the slice warps mix tile i - kLag and project tile i, and so start
// round i of the exchange:
//
//   slice warps --summed--> sender --arrived, in every block--> gate warp --ready--> step i + kLag
//                                  \-owned, in one block------> Sinkhorn warp
//
// The norm needs a second exchange, of y's squares. It rides on the round of the step that mixed y.
//
// No buffer needs a barrier to say that it is free. Step i + kLag cannot start before round i is
// over in this block, so a block's own buffers come round every kLag steps. No block can then start
// round i + 2 * kLag before round i is over in all of them, so inboxes come round every 2 * kLag.
#pragma once

#include <opweld/ops/hyper_connections/stages.cuh>

namespace opweld::hc {

inline constexpr int kYSquaresRow = kSquaresRow + 1;
inline constexpr int kRows = kYSquaresRow + 1;
inline constexpr int kGateRows = kStreams + 2;                 // pre's, and both kinds of squares
inline constexpr int kOwnerRows = kSquaresRow + 1 - kPostRow;  // post's, comb's, and the squares

using Row = float[kTile];

// What the slice warps need for one step.
struct Message {
  float4 gates[kTile];           // for the tile to mix
  float4 comb[kStreams][kTile];  // for the tile to project, after a post stage
  Row post[kStreams];
  Row norm;  // for the tile to normalise
};

template <int kLag>
struct alignas(16) Exchange {
  Row inbox[2 * kLag][kMostRanks][kGateRows];
  Row owned_inbox[kMostRanks][kOwnerRows];
  Message messages[kLag];
  ptx::Barrier summed[kLag], arrived[2 * kLag], ready[kLag], owned, owned_read;

  __device__ void initialise(int slices) {
    for (ptx::Barrier& barrier : summed) barrier.initialise(slices);
    for (ptx::Barrier& barrier : arrived) barrier.initialise(1);
    for (ptx::Barrier& barrier : ready) barrier.initialise(1);
    owned.initialise(1);
    owned_read.initialise(1);
  }
};

// What the host decided.
struct Schedule {
  Division division;
  int tiles;        // of the whole batch
  int stages;       // tiles that fit in shared memory
  int slice_bytes;  // of shared memory, for each slice warp; they start with its sums
  float share;      // 1 / d
};

// A block's place in the work. The grid is ranks by clusters, and clusters take tiles in turn.
template <int kLag>
struct Place {
  unsigned rank = blockIdx.x;
  unsigned tiles;
  unsigned rounds;

  __device__ Place(const Schedule& schedule, bool has_norm)
      : tiles(ceil_div(schedule.tiles - blockIdx.y, gridDim.y)),
        rounds(tiles + (has_norm ? kLag : 0)) {}

  __device__ unsigned steps() const { return rounds + kLag; }
  __device__ static int first_token(unsigned tile) {
    return (tile * gridDim.y + blockIdx.y) * kTile;
  }
  // The rank that runs a tile's Sinkhorn. There are 8 ranks or 16.
  __device__ static unsigned owner(unsigned tile) { return tile & (gridDim.x - 1); }
};

// Adds the slices' sums, and sends each block the rows that it needs.
template <Form kForm, int kLag>
__device__ void run_sender(Exchange<kLag>& exchange, const std::byte* slices,
                           const Schedule& schedule, const Place<kLag>& place) {
  // A piece is half a row. Two lanes have each piece of the gate rows, and send to half the ranks.
  constexpr int kGatePieces = 2 * kGateRows;
  constexpr int kOwnerPieces = 2 * kOwnerRows;
  const int lane = lane_id();
  const int piece = lane % kGatePieces;
  const int source = piece < 2 * kStreams ? piece : piece + 2 * (kSquaresRow - kStreams);
  const int second = lane + 32 < kOwnerPieces ? lane + 32 : 0;

  for (unsigned round = 0; round < place.rounds; ++round) {
    const auto add = [&](int index) {
      const std::byte* first = slices + round % kLag * sizeof(Row[kRows]) + index * sizeof(float4);
      return tree_sum<kMostSlices>([&](int slice) {
        return slice < schedule.division.slices
                   ? *reinterpret_cast<const float4*>(first + slice * schedule.slice_bytes)
                   : float4{};
      });
    };
    const bool has_owner = has_sinkhorn(kForm) && round < place.tiles;
    // Once this round is out, others may reach this block's next turn, so its last must be read.
    if (has_owner && place.owner(round + kLag) == place.rank && round + kLag >= gridDim.x) {
      exchange.owned_read.wait((round + kLag) / gridDim.x - 1);
    }
    exchange.summed[round % kLag].wait(round / kLag);
    // Everything is read before the gate rows go out, since they lead to its being overwritten.
    const float4 for_gates = add(source);
    float4 for_owner[2];
    if (has_owner) {
      for_owner[0] = add(2 * kPostRow + lane);
      for_owner[1] = add(2 * kPostRow + second);
    }
    __syncwarp();
    auto* inbox = reinterpret_cast<float4*>(exchange.inbox[round % (2 * kLag)][place.rank]);
    for (unsigned to = lane / kGatePieces; lane < 2 * kGatePieces && to < gridDim.x; to += 2) {
      ptx::send(to, inbox + piece, for_gates, exchange.arrived[round % (2 * kLag)]);
    }
    if (has_owner) {
      auto* owned = reinterpret_cast<float4*>(exchange.owned_inbox[place.rank]);
      ptx::send(place.owner(round), owned + lane, for_owner[0], exchange.owned);
      if (second != 0) ptx::send(place.owner(round), owned + second, for_owner[1], exchange.owned);
    }
  }
}

// The sum over ranks of one row of an inbox, for the token of lane 8 * i + token.
template <int kInboxRows>
__device__ inline float add_ranks(const Row (&inbox)[kMostRanks][kInboxRows], int row) {
  const auto term = [&](int rank) { return inbox[rank][row][lane_id() % kTile]; };
  const float upper = gridDim.x == kMostRanks ? tree_sum<kMostRanks / 2>(term, kMostRanks / 2) : 0;
  return tree_sum<kMostRanks / 2>(term) + upper;
}

// Writes each step's message. Lane 8 * stream + token has that stream of that token.
template <class T, Form kForm, int kLag>
__device__ void run_gates(Exchange<kLag>& exchange, const Problem<T, kForm>& p,
                          const Schedule& schedule, const Place<kLag>& place) {
  const int stream = lane_id() / kTile;
  const int t = lane_id() % kTile;
  const Affine affine(p, stream);
  // Clamped, so that loads need no test. What they give for a token past the end is never stored.
  const auto token_of = [&](unsigned tile) {
    return int64_t{::min(place.first_token(tile) + t, static_cast<int>(p.tokens) - 1)};
  };
  // Each is loaded a step ahead, since global memory is slower to answer than a step is long.
  Recipe recipe{};
  float given_gate = 0;
  if (has_post(kForm)) recipe = load_recipe(p, token_of(0), stream);

  for (unsigned step = 0; step < place.steps(); ++step) {
    Message& message = exchange.messages[step % kLag];
    if (step >= kLag) {
      const unsigned round = step - kLag;
      ptx::Barrier& arrived = exchange.arrived[round % (2 * kLag)];
      const auto& inbox = exchange.inbox[round % (2 * kLag)];
      arrived.expect_as_warp(gridDim.x * sizeof(Row[kGateRows]));
      arrived.wait(round / (2 * kLag));
      // Half the lanes add the streams' squares, and half add y's.
      const float squares = add_ranks(inbox, kStreams + stream % 2);
      const float norm =
          fast_inverse_rms(shuffle(squares, t), schedule.share / kStreams, p.norm_eps);
      const float pre = fast_sigmoid(affine.logit(add_ranks(inbox, stream), norm)) + p.hc_eps;
      reinterpret_cast<float*>(&message.gates[t])[stream] = p.pre_in != nullptr ? given_gate : pre;
      if (stream == 1) message.norm[t] = fast_inverse_rms(squares, schedule.share, p.rms_eps);
      if (p.pre_out != nullptr && place.owner(round) == place.rank &&
          place.first_token(round) + t < p.tokens) {
        p.pre_out[token_of(round) * kStreams + stream] = pre;
      }
    }
    if (has_post(kForm)) {
      message.comb[stream][t] = recipe.comb;
      message.post[stream][t] = recipe.post;
    }
    exchange.ready[step % kLag].arrive_as_warp();
    if (has_post(kForm)) recipe = load_recipe(p, token_of(step + 1), stream);
    if (p.pre_in != nullptr && step + 1 >= kLag)
      given_gate = p.pre_in[token_of(step + 1 - kLag) * kStreams + stream];
  }
}

// Writes post and comb of the tiles that this block owns.
template <class T, Form kForm, int kLag>
__device__ void run_sinkhorn(Exchange<kLag>& exchange, const Problem<T, kForm>& p,
                             const Schedule& schedule, const Place<kLag>& place) {
  // Lane r keeps row r's, so that no load stands between the last tile and the end of the kernel.
  const Affine affines(p, ::min(lane_id(), kSquaresRow - 1));
  for (unsigned tile = place.rank; tile < place.tiles; tile += gridDim.x) {
    exchange.owned.expect_as_warp(gridDim.x * sizeof(Row[kOwnerRows]));
    exchange.owned.wait(tile / gridDim.x);
    const float norm = fast_inverse_rms(add_ranks(exchange.owned_inbox, kSquaresRow - kPostRow),
                                        schedule.share / kStreams, p.norm_eps);
    const int token = place.first_token(tile) + lane_id() % kTile;
    write_post_and_comb(p, token, token < p.tokens, [&](int row) {
      Affine affine = affines;
      affine.scale = shuffle(affine.scale, row);
      affine.base = shuffle(affine.base, row);
      return affine.logit(add_ranks(exchange.owned_inbox, row - kPostRow), norm);
    });
    exchange.owned_read.arrive_as_warp();
  }
}

}  // namespace opweld::hc
