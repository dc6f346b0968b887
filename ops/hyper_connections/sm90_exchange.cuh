// The three warps of the one-pass kernel that turn the workers' sums into coefficients. Ranks take
// turns to own a tile, and the owner writes its coefficients.
#pragma once

#include <opweld/ops/hyper_connections/sm90_block.cuh>

namespace opweld::hc {

// Adds the slices' sums, and sends each block the rows that it needs.
template <class T, Form kForm, int kWords>
__device__ void run_sender(const Block<T, kForm, kWords>& block) {
  auto& shared = block.shared;
  constexpr int kLag = Exchange<kWords>::kLag;
  // A part is half a row. Two lanes have each part of the gate rows, and each sends it to half the
  // ranks. The lanes after them have the owner's parts that one to a lane does not cover.
  constexpr int kGateParts = 2 * kGateRows;
  constexpr int kSpill = 32 - 2 * kGateParts;
  const int lane = lane_id();
  const bool for_gates = lane < 2 * kGateParts;
  const int part = for_gates ? lane % kGateParts : ::min(lane + kSpill, 2 * kOwnerRows - 1);
  const int source = part + 2 * (!for_gates            ? kPostRow
                                 : part < 2 * kStreams ? 0
                                                       : kSquaresRow - kStreams);

  Cursor at;
  Cursor slot;
  Cursor box;
  Cursor owner;
  Cursor later_owner{kLag};
#pragma unroll 1
  for (unsigned tile = 0; block.has(tile); ++tile) {
    // Once this round is out, others may reach this block's next turn, so its last must be read.
    if (has_sinkhorn(kForm) && later_owner.index == block.rank() && later_owner.lap > 0) {
      shared.owned_read.wait(later_owner.lap - 1);
    }
    shared.summed[slot.index].wait(slot.lap);
    const auto add = [&](int index) {
      const auto term = [&](int slice) {
        return slice < Rank<kWords>::kUsedSlices
                   ? reinterpret_cast<const float4*>(shared.sums[slot.index][slice])[index]
                   : float4{};
      };
      // By halves, since registers are few.
      const float4 lower = tree_sum<kSlices / 2>(term);
      __syncwarp();
      return lower + tree_sum<kSlices / 2>(term, kSlices / 2);
    };
    auto* owned = reinterpret_cast<float4*>(shared.owned_inbox[block.rank()]);
    if constexpr (has_sinkhorn(kForm))
      ptx::send(owner.index, owned + lane, add(2 * kPostRow + lane), shared.owned);
    const float4 sum = add(source);
    if (has_sinkhorn(kForm) && !for_gates && lane + kSpill == part)
      ptx::send(owner.index, owned + part, sum, shared.owned);
    auto* inbox = reinterpret_cast<float4*>(shared.inbox[box.index][block.rank()]);
#pragma unroll 1
    for (unsigned to = for_gates ? lane / kGateParts : kMostRanks; to < block.ranks(); to += 2) {
      ptx::send(to, inbox + part, sum, shared.arrived[box.index]);
    }
    __syncwarp();
    shared.gated[at.index].arrive();
    at.advance(shared.kStages);
    slot.advance(kLag);
    box.advance(2 * kLag);
    owner.advance(block.ranks());
    later_owner.advance(block.ranks());
  }
}

// The sum over ranks of one row of an inbox, for the token of lane 8 * i + token.
template <int kInboxRows>
__device__ inline float add_ranks(const Row (&inbox)[kMostRanks][kInboxRows], int row) {
  return tree_sum<kMostRanks>([&](int rank) { return inbox[rank][row][lane_id() % kTile]; });
}

// Makes `pre`. Lane 8 * stream + token has that stream of that token.
template <class T, Form kForm, int kWords>
__device__ void run_gates(const Block<T, kForm, kWords>& block) {
  constexpr int kLag = Exchange<kWords>::kLag;
  const Problem<T, kForm>& p = block.p;
  auto& shared = block.shared;
  const int stream = lane_id() / kTile;
  const int t = lane_id() % kTile;
  const Affine affine(p, stream);
  const auto given_gate = [&](unsigned tile) {
    const int token = block.first_token(tile) + t;
    return p.pre_in != nullptr && token < block.tokens() ? p.pre_in[token * kStreams + stream] : 0;
  };
  // A tile ahead, since global memory may be slower to answer than tiles come.
  float given = given_gate(0);
  Cursor at;
  Cursor box;
  Cursor owner;
#pragma unroll 1
  for (unsigned tile = 0; block.has(tile); ++tile) {
    const float next = given_gate(tile + 1);
    shared.arrived[box.index].expect_as_warp(block.ranks() * sizeof(Row[kGateRows]));
    shared.arrived[box.index].wait(box.lap);
    const float dot = add_ranks(shared.inbox[box.index], stream);
    const float norm = fast_inverse_rms(add_ranks(shared.inbox[box.index], kStreams),
                                        block.schedule.share / kStreams, p.norm_eps);
    const float pre = fast_sigmoid(affine.logit(dot, norm)) + p.hc_eps;
    reinterpret_cast<float*>(&shared.gates[at.index][t])[stream] =
        p.pre_in != nullptr ? given : pre;
    shared.gated[at.index].arrive();
    const int token = block.first_token(tile) + t;
    if (p.pre_out != nullptr && owner.index == block.rank() && token < block.tokens())
      p.pre_out[token * kStreams + stream] = pre;
    given = next;
    at.advance(shared.kStages);
    box.advance(2 * kLag);
    owner.advance(block.ranks());
  }
}

// Writes post and comb of the tiles that this block owns.
template <class T, Form kForm, int kWords>
__device__ void run_sinkhorn(const Block<T, kForm, kWords>& block) {
  auto& shared = block.shared;
  // Lane r keeps row r's, so that no load stands between the last tile and the end of the kernel.
  const Affine affines(block.p, ::min(lane_id(), kSquaresRow - 1));
#pragma unroll 1
  for (unsigned tile = block.rank(), turn = 0; block.has(tile); tile += block.ranks(), ++turn) {
    shared.owned.expect_as_warp(block.ranks() * sizeof(Row[kOwnerRows]));
    shared.owned.wait(turn);
    const float norm = fast_inverse_rms(add_ranks(shared.owned_inbox, kSquaresRow - kPostRow),
                                        block.schedule.share / kStreams, block.p.norm_eps);
    const int token = block.first_token(tile) + lane_id() % kTile;
    OwnLogits logits([&](int row) {
      Affine affine = affines;
      affine.scale = shuffle(affine.scale, row);
      affine.base = shuffle(affine.base, row);
      return affine.logit(add_ranks(shared.owned_inbox, row - kPostRow), norm);
    });
    ptx::fence_before_copies();
    shared.owned_read.arrive();
    logits.write(block.p, token, token < block.tokens());
  }
}

}  // namespace opweld::hc
