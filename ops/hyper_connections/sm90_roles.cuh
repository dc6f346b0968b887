// The roles of the one-pass kernel's warps, in the order in which a tile meets them.
#pragma once

#include <opweld/ops/hyper_connections/sm90_block.cuh>

namespace opweld::hc {

// ---- The loader keeps the ring full ----

template <class T, Form kForm, int kChunks>
__device__ void run_loader(const Block<T, kForm, kChunks>& block) {
  const Schedule& schedule = block.schedule;
  auto& shared = block.shared;
  if (lane_id() != 0) return;
  // The maps count columns in elements of 8 bytes.
  const int column = block.rank() * block.columns();
  const auto piece_corner = [&](int piece) {
    return int3{column / 2, piece % 2 * 2, piece / 2 * 8};
  };
  const auto tile_corner = [&](unsigned tile) {
    return int3{column / 4, 0, block.first_token(tile)};
  };
  const int stream_bytes = kTile * kStreams * block.columns() * static_cast<int>(sizeof(T));

  // This keeps memory busy while the kernel ahead ends, and while the weights fill the ring.
  for (int piece = 0; piece < kPieces<kForm> && blockIdx.y < schedule.early_weights; ++piece) {
    ptx::prefetch_box(&schedule.weights, piece_corner(piece));
  }
  const auto prefetch = [&](int count) {
    for (int tile = 0; tile < count && block.has(tile); ++tile) {
      ptx::prefetch_box(&schedule.streams, tile_corner(tile));
      if (has_post(kForm)) ptx::prefetch_box(&schedule.sublayer, tile_corner(tile));
    }
  };
  prefetch(schedule.early_tiles % 16);
  ptx::wait_for_earlier_kernel();

  for (int piece = 0; piece < kPieces<kForm>; ++piece) {
    if (piece >= schedule.stages) shared.piece_read[piece - schedule.stages].wait(0);
    shared.piece_loaded[piece].expect_as_warp(stream_bytes);
    ptx::copy_box(block.piece(piece), &schedule.weights, piece_corner(piece),
                  shared.piece_loaded[piece], ptx::cache_policy(false));
  }
  prefetch(schedule.early_tiles / 16);
  const uint64_t policy = ptx::cache_policy(schedule.once);
  Cursor at;
  for (unsigned tile = 0; block.has(tile); ++tile, block.advance(at)) {
    if (at.lap > 0) {
      shared.freed[at.stage].wait(at.lap - 1);
    } else if (const int piece = at.stage + kPieces<kForm> - schedule.stages; piece >= 0) {
      shared.piece_read[piece].wait(0);
    }
    const Stage<T> stage = block.stage(at.stage);
    ptx::Barrier& loaded = shared.loaded[at.stage];
    if constexpr (has_post(kForm)) {
      const int64_t first = block.first_token(tile);
      const int post_bytes =
          ::min(kTile, block.tokens() - block.first_token(tile)) * sizeof(float4);
      loaded.expect_as_warp(stream_bytes + stream_bytes / kStreams + post_bytes * (kStreams + 1));
      ptx::copy_bytes(stage.shares(0, 0), block.p.comb_in + first * kStreams * kStreams,
                      post_bytes * kStreams, loaded);
      ptx::copy_bytes(stage.shares(0, kStreams), block.p.post_in + first * kStreams, post_bytes,
                      loaded);
      ptx::copy_box(stage.unit(0, kStreams), &schedule.sublayer, tile_corner(tile), loaded, policy);
    } else {
      loaded.expect_as_warp(stream_bytes);
    }
    ptx::copy_box(stage.first, &schedule.streams, tile_corner(tile), loaded, policy);
  }
}

// ---- A projector keeps one slice of the weights in its registers ----

template <class T, Form kForm, int kChunks>
__device__ void run_projector(const Block<T, kForm, kChunks>& block, int slice) {
  constexpr int kLead = Block<T, kForm, kChunks>::kLead;
  auto& shared = block.shared;
  const int column = block.schedule.division.column(slice);
  const bool has_last = kChunks == 1 || block.schedule.division.has(slice, kChunks - 1);

  uint4 weights[kChunks][kFragments<kForm>];
#pragma unroll
  for (int piece = 0; piece < kPieces<kForm>; ++piece) {
    shared.piece_loaded[piece].wait(0);
    const float* rows = reinterpret_cast<const float*>(block.piece(piece)) +
                        lane_id() / 4 * 2 * block.columns() + column;
#pragma unroll
    for (int i = 0; i < kChunks * 4; ++i) {
      const int chunk = i / 4;
      const int step = i % 4;  // by stream of the piece, then half of the lane's columns
      const float* first =
          rows + step / 2 * block.columns() + (has_last ? chunk : 0) * kChunk + step % 2 * 4;
      weights[chunk][(piece % 2 * 4 + step) * kGroups<kForm> + piece / 2] =
          split(*reinterpret_cast<const float4*>(first));
    }
    shared.piece_read[piece].arrive_as_warp();
  }

  Cursor at;
  Cursor behind;  // kLead tiles earlier
  Cursor slot;
#pragma unroll 1
  for (unsigned tile = 0; block.has(tile); ++tile, block.advance(at), slot.advance(kLead)) {
    (has_post(kForm) ? shared.posted : shared.loaded)[at.stage].wait(at.lap);
    const T* first = block.stage(at.stage).unit(lane_id() / 4, 0) + column;
    SliceSums<T, kForm> sums;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (chunk > 0 && !has_last) break;
#pragma unroll
      for (int s = 0; s < kStreams; ++s) {
        sums.add(s, load_columns(first + s * block.columns() + chunk * kChunk),
                 [&](int fragment) { return weights[chunk][fragment]; });
      }
    }
    if (tile >= kLead) {
      shared.gated[behind.stage].wait(behind.lap);
      block.advance(behind);
    }
    sums.for_each([&](int row, int t, float sum) { shared.sums[slot.stage][slice][row][t] = sum; });
    shared.summed[slot.stage].arrive_as_warp();
  }
}

// ---- The sender adds the slices' sums, and sends each block the rows that it needs ----

template <class T, Form kForm, int kChunks>
__device__ void run_sender(const Block<T, kForm, kChunks>& block) {
  constexpr int kLead = Block<T, kForm, kChunks>::kLead;
  auto& shared = block.shared;
  // A part is half a row. Two lanes have each part of the gate rows, and each sends it to half the
  // ranks. The lanes after them have the owner's parts that one to a lane does not cover.
  constexpr int kGateParts = 2 * kGateRows;
  const int lane = lane_id();
  const bool for_gates = lane < 2 * kGateParts;
  const int part =
      for_gates ? lane % kGateParts : ::min(lane - 2 * kGateParts + 32, 2 * kOwnerRows - 1);
  const bool for_owner = !for_gates && lane - 2 * kGateParts + 32 < 2 * kOwnerRows;
  const int source = part + 2 * (!for_gates            ? kPostRow
                                 : part < 2 * kStreams ? 0
                                                       : kSquaresRow - kStreams);

  Cursor slot;
  Cursor box;
  for (unsigned tile = 0; block.has(tile); ++tile, slot.advance(kLead), box.advance(2 * kLead)) {
    // Once this round is out, others may reach this block's next turn, so its last must be read.
    if (has_sinkhorn(kForm) && block.owner(tile + kLead) == block.rank() &&
        tile + kLead >= block.ranks()) {
      shared.owned_read.wait((tile + kLead) / block.ranks() - 1);
    }
    shared.summed[slot.stage].wait(slot.lap);
    const auto add = [&](int index) {
      return tree_sum<kMostSlices>([&](int slice) {
        return reinterpret_cast<const float4*>(shared.sums[slot.stage][slice])[index];
      });
    };
    // Everything is read before the gate rows go out, since they lead to its being overwritten.
    const float4 first = add(source);
    const float4 second = has_sinkhorn(kForm) ? add(2 * kPostRow + lane) : float4{};
    __syncwarp();
    auto* inbox = reinterpret_cast<float4*>(shared.inbox[box.stage][block.rank()]);
#pragma unroll
    for (unsigned pair = 0; pair < kMostRanks; pair += 2) {
      if (for_gates && pair < block.ranks())
        ptx::send(pair + lane / kGateParts, inbox + part, first, shared.arrived[box.stage]);
    }
    if constexpr (has_sinkhorn(kForm)) {
      auto* owned = reinterpret_cast<float4*>(shared.owned_inbox[block.rank()]);
      ptx::send(block.owner(tile), owned + lane, second, shared.owned);
      if (for_owner) ptx::send(block.owner(tile), owned + part, first, shared.owned);
    }
  }
}

// The sum over ranks of one row of an inbox, for the token of lane 8 * i + token.
template <int kInboxRows>
__device__ inline float add_ranks(const Row (&inbox)[kMostRanks][kInboxRows], int row) {
  const auto term = [&](int rank) {
    return rank < kMostRanks / 2 || gridDim.x == kMostRanks ? inbox[rank][row][lane_id() % kTile]
                                                            : 0;
  };
  return tree_sum<kMostRanks>(term);
}

// ---- The gate warp makes `pre`. Lane 8 * stream + token has that stream of that token. ----

template <class T, Form kForm, int kChunks>
__device__ void run_gates(const Block<T, kForm, kChunks>& block) {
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
  for (unsigned tile = 0; block.has(tile);
       ++tile, block.advance(at), box.advance(2 * block.kLead)) {
    const float next = given_gate(tile + 1);
    shared.arrived[box.stage].expect_as_warp(block.ranks() * sizeof(Row[kGateRows]));
    shared.arrived[box.stage].wait(box.lap);
    const float dot = add_ranks(shared.inbox[box.stage], stream);
    const float norm = fast_inverse_rms(add_ranks(shared.inbox[box.stage], kStreams),
                                        block.schedule.share / kStreams, p.norm_eps);
    const float pre = fast_sigmoid(affine.logit(dot, norm)) + p.hc_eps;
    reinterpret_cast<float*>(&shared.gates[at.stage][t])[stream] =
        p.pre_in != nullptr ? given : pre;
    shared.gated[at.stage].arrive_as_warp();
    const int token = block.first_token(tile) + t;
    if (p.pre_out != nullptr && block.owner(tile) == block.rank() && token < block.tokens())
      p.pre_out[token * kStreams + stream] = pre;
    given = next;
  }
}

// ---- The Sinkhorn warp writes post and comb of the tiles that this block owns ----

template <class T, Form kForm, int kChunks>
__device__ void run_sinkhorn(const Block<T, kForm, kChunks>& block) {
  auto& shared = block.shared;
  // Lane r keeps row r's, so that no load stands between the last tile and the end of the kernel.
  const Affine affines(block.p, ::min(lane_id(), kSquaresRow - 1));
  for (unsigned tile = block.rank(), turn = 0; block.has(tile); tile += block.ranks(), ++turn) {
    shared.owned.expect_as_warp(block.ranks() * sizeof(Row[kOwnerRows]));
    shared.owned.wait(turn);
    const float norm = fast_inverse_rms(add_ranks(shared.owned_inbox, kSquaresRow - kPostRow),
                                        block.schedule.share / kStreams, block.p.norm_eps);
    const int token = block.first_token(tile) + lane_id() % kTile;
    write_post_and_comb(block.p, token, token < block.tokens(), [&](int row) {
      Affine affine = affines;
      affine.scale = shuffle(affine.scale, row);
      affine.base = shuffle(affine.base, row);
      return affine.logit(add_ranks(shared.owned_inbox, row - kPostRow), norm);
    });
    shared.owned_read.arrive_as_warp();
  }
}

// ---- A mixer does all the elementwise work of two tokens of each tile ----

template <class T, Form kForm, int kChunks>
class Mixer {
  static constexpr int kOwn = kTile / kMixers;
  // Tiles that are posted ahead of the one being mixed, to fill the time of the exchange.
  static constexpr int kAhead = kChunks == 1 ? 2 : 1;
  // Beside two chunks' weights there are few registers left.
  static constexpr int kPostWords = kChunks == 1 ? 4 : 2;

 public:
  __device__ Mixer(const Block<T, kForm, kChunks>& block, int index)
      : block_(block), first_(index * kOwn) {}

  __device__ void run() {
    auto& shared = block_.shared;
    if (block_.has_norm()) load_norm_weight();
    Cursor posting;
    Cursor at;
    int tile = has_post(kForm) ? -kAhead : 0;
#pragma unroll 1
    for (; tile < 0 || block_.has(tile); ++tile) {
      if (has_post(kForm) && block_.has(tile + kAhead)) {
        shared.loaded[posting.stage].wait(posting.lap);
        if constexpr (has_post(kForm)) post(tile + kAhead, block_.stage(posting.stage));
        shared.posted[posting.stage].arrive_as_warp();
        block_.advance(posting);
      }
      if (tile < 0) continue;
      if (!has_post(kForm)) shared.loaded[at.stage].wait(at.lap);
      shared.gated[at.stage].wait(at.lap);
      block_.has_norm() ? mix<true>(tile, at.stage) : mix<false>(tile, at.stage);
      block_.advance(at);
      if (block_.has_norm() && tile > 0) normalise(tile - 1);
    }
    if (block_.has_norm()) normalise(tile - 1);
  }

 private:
  __device__ bool has(int part) const { return part * kMixed + lane_id() * 8 < block_.columns(); }

  // The block's first column in row `row` of a matrix that is d wide.
  template <class Element>
  __device__ Element* at(Element* matrix, int row) const {
    return matrix +
           (int64_t{row} * static_cast<int>(block_.p.d) + block_.rank() * block_.columns());
  }

  __device__ void load_norm_weight() const {
    if (first_ < kChunks * kOwn) {
      const int part = first_ / kOwn;
      block_.shared.norm_weight[part][lane_id()] =
          load_columns(at(block_.p.norm_weight, 0) + part * kMixed + lane_id() * 8, has(part));
    }
    ptx::sync_some<kMixers * 32>();
  }

  // In place. Tokens past the end stay zeros.
  __device__ void post(unsigned tile, const Stage<T>& stage) const {
    const int last = ::min(first_ + kOwn, block_.tokens() - block_.first_token(tile));
#pragma unroll 1
    for (int t = first_; t < last; ++t) {
      T* out = at(block_.p.residual_out, (block_.first_token(tile) + t) * kStreams);
#pragma unroll 1
      for (int column = lane_id() * 2 * kPostWords; column < stage.columns;
           column += 64 * kPostWords) {
        Words<kPostWords> streams[kStreams];
        post_streams<T>([&](int i) { return load_columns<kPostWords>(stage.unit(t, i) + column); },
                        [&](int i) { return *stage.shares(t, i); }, streams);
#pragma unroll
        for (int s = 0; s < kStreams; ++s) {
          store_columns(stage.unit(t, s) + column, streams[s]);
          store_columns(out + (s * static_cast<int>(block_.p.d) + column), streams[s]);
        }
      }
    }
    ptx::fence_before_copies();
  }

  template <bool kNorm>
  __device__ void mix(unsigned tile, int index) const {
    auto& shared = block_.shared;
    const Stage<T> stage = block_.stage(index);
    float squares[kOwn] = {};
#pragma unroll
    for (int own = 0; own < kOwn; ++own) {
      const int t = first_ + own;
      const float4 gates = shared.gates[index][t];
#pragma unroll
      for (int part = 0; part < kChunks; ++part) {
        // A lane past the end mixes the first columns again, so that there is no branch.
        const int column = has(part) ? part * kMixed + lane_id() * 8 : 0;
        const Columns y =
            mix_columns<T>(gates, [&](int s) { return load_columns(stage.unit(t, s) + column); });
        if constexpr (kNorm) {
          shared.y[tile % 2][t][part][lane_id()] = y;
          squares[own] = has(part) ? add_squares<T>(squares[own], y) : squares[own];
        } else {
          store_y(tile, t, part, y);
        }
      }
    }
    shared.freed[index].arrive_as_warp();
    if constexpr (kNorm) {
      // A block is at most two tiles ahead of what the others have sent, and they are at most two
      // ahead of what they have read, so four slots are enough.
      ptx::Barrier& arrived = shared.norm_arrived[tile % kNormSlots];
      if (first_ == 0) arrived.expect_as_warp(block_.ranks() * sizeof(Row));
      const float both[] = {lane_sum<32>(squares[0]), lane_sum<32>(squares[1])};
      const int own = lane_id() / kMostRanks;
      const unsigned to = lane_id() % kMostRanks;
      if (to < block_.ranks()) {
        ptx::send(to, &shared.norm_inbox[tile % kNormSlots][first_ + own][block_.rank()],
                  own == 0 ? both[0] : both[1], arrived);
      }
    }
  }

  // Each half of the warp adds the ranks' squares of one token.
  __device__ void normalise(unsigned tile) const {
    auto& shared = block_.shared;
    shared.norm_arrived[tile % kNormSlots].wait(tile / kNormSlots);
    const unsigned from = lane_id() % kMostRanks;
    const float squares =
        from < block_.ranks()
            ? shared.norm_inbox[tile % kNormSlots][first_ + lane_id() / kMostRanks][from]
            : 0;
    const float norms =
        fast_inverse_rms(lane_sum<kMostRanks>(squares), block_.schedule.share, block_.p.rms_eps);
#pragma unroll
    for (int own = 0; own < kOwn; ++own) {
      const float norm = shuffle(norms, own * kMostRanks);
#pragma unroll
      for (int part = 0; part < kChunks; ++part) {
        store_y(tile, first_ + own, part,
                norm_columns<T>(shared.y[tile % 2][first_ + own][part][lane_id()], norm,
                                shared.norm_weight[part][lane_id()]));
      }
    }
  }

  __device__ void store_y(unsigned tile, int t, int part, const Columns& y) const {
    const int token = block_.first_token(tile) + t;
    ptx::store_if(token < block_.tokens() && has(part),
                  at(block_.p.y, token) + (part * kMixed + lane_id() * 8),
                  detail::bit_cast<uint4>(y));
  }

  const Block<T, kForm, kChunks>& block_;
  const int first_;  // of the tile's tokens
};

}  // namespace opweld::hc
