#include <opweld/ops/even_shares.h>
#include <opweld/ops/pooling/cpu_sharing.h>

#include <numeric>

namespace opweld::pool {
namespace {

// The elements that one row of y reads or writes for the first time, on average.
int64_t row_work(const Geometry& g) { return ceil_div(g.image_in, g.rows) + g.row_out; }

// Twice the rows of a group must fit among those that are kept.
int64_t most_pitch(const Geometry& g) {
  return std::min(Strips::kMostPitch, Strips::kKept / (2 * (g.down.kernel + 3)));
}

}  // namespace

// The images are cut into kTogether runs, which a thread goes through side by side: they share the
// loops, and memory serves a few long streams best. The images that are left over come last.
void share_rows(const Geometry& g, int64_t lanes, const Cpu& cpu,
                const std::function<void(const Rows&)>& work) {
  const int64_t apart = g.images / kTogether;
  const int64_t run = apart * g.rows;
  // This goes by whole windows, and in three dimensions by whole layers, so it never ends sooner
  // for a later row.
  const auto is_near_the_end = [&](int64_t row) {
    const int64_t images_left = g.images - (kTogether - 1) * apart - row / g.rows;
    const int64_t read =
        g.depth.in * g.depth.out == 1
            ? std::clamp<int64_t>(g.down.end(row % g.rows), 0, g.down.in)
            : std::clamp<int64_t>(g.depth.end(row % g.rows / g.down.out), 0, g.depth.in) *
                  g.down.in;
    return read * g.row_in + lanes > images_left * g.image_in;
  };
  int64_t inside = run;
  while (inside > 0 && is_near_the_end(inside - 1)) --inside;

  const auto give = [&](int64_t begin, int64_t end, int64_t distance) {
    if (begin < end) work({begin, end, distance});
  };
  const int64_t rows = g.images * g.rows;
  const int64_t least = ceil_div(kGrain, row_work(g) * kTogether);
  // A few long rows go one by one, or some threads would have none.
  if (run < 4 * cpu.threads() && run % cpu.threads() != 0 && least == 1) {
    return share_evenly(cpu, rows, ceil_div(kGrain, row_work(g)),
                        [&](int64_t begin, int64_t end) { give(begin, end, 0); });
  }
  share_evenly(cpu, ceil_div(rows, kTogether), least, [&](int64_t first, int64_t end) {
    const int64_t last = std::min(end, run);
    give(first, std::min(last, inside), apart);
    for (int64_t i = 0; i < kTogether; ++i) {
      give(i * run + std::max(first, inside), i * run + last, 0);
    }
    give(std::max(first, run) * kTogether, std::min(end * kTogether, rows), 0);
  });
}

// With few rows, the threads also share the columns, and then the channels.
void share_pieces(const Geometry& g, int64_t block, int64_t most, const Cpu& cpu,
                  const std::function<void(const Piece&)>& work) {
  const int64_t rows = g.images * g.rows;
  const int64_t threads = std::clamp<int64_t>(rows * row_work(g) / kGrain, 1, cpu.threads());
  const int64_t wanted = rows >= 8 * threads ? 1 : threads / std::gcd(rows, threads);
  const int64_t width = ceil_div(g.across.out, wanted);
  const int64_t strips = ceil_div(g.across.out, width);
  const int64_t slab = std::min(ceil_div(g.inner, ceil_div(wanted, strips) * block) * block, most);
  const int64_t slabs = ceil_div(g.inner, slab);
  const int64_t pieces = strips * slabs;
  const int64_t least = std::max<int64_t>(kGrain * pieces / row_work(g), 1);
  share_evenly(cpu, rows * pieces, least, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t row = i / pieces;
      const int64_t first = i % pieces / slabs * width;
      const int64_t channel = i % slabs * slab;
      const Band band = g.band(row % g.rows);
      work({band, row / g.rows * g.image_in + band.offset + channel, row * g.row_out + channel,
            first, std::min(first + width, g.across.out), std::min(slab, g.inner - channel)});
    }
  });
}

bool Strips::fit(const Geometry& g) {
  // No window may hold only padding.
  const auto is_plain = [](const Axis<int64_t>& axis) {
    return axis.dilation == 1 && std::max(axis.before, axis.after) < axis.kernel;
  };
  return !g.is_global && g.depth.in * g.depth.out * g.depth.kernel == 1 && is_plain(g.down) &&
         is_plain(g.across) && g.down.stride == 1 && g.across.stride == 1 && g.down.kernel <= 64 &&
         2 * g.across.kernel <= most_pitch(g) / g.inner;
}

Strips::Strips(const Geometry& g)
    : height(g.down.kernel < 3 ? 1 : 4),
      groups(ceil_div(g.down.out, height)),
      width(ceil_div(g.across.out,
                     ceil_div(g.across.out, most_pitch(g) / g.inner - g.across.kernel + 1))),
      rows_needed(g.down.kernel + height - 1),
      g_(g) {
  while ((run + 1) * (run + 1) <= g.across.kernel) ++run;
}

void Strips::share(const Cpu& cpu,
                   const std::function<void(int64_t, int64_t, int64_t)>& work) const {
  const int64_t strips = ceil_div(g_.across.out, width), count = g_.images * strips * groups;
  // A piece first reduces the rows above it.
  const int64_t least =
      std::max(ceil_div(kGrain, 2 * std::min(height, g_.down.out) * width * g_.inner),
               groups > 1 ? rows_needed / height : 1);
  share_evenly(cpu, count, least, [&](int64_t begin, int64_t end) {
    if (strips == 1) return work(0, begin, end);
    for (int64_t size = 0; begin < end; begin += size) {
      const int64_t first = begin / (strips * groups) * groups + begin % groups;
      size = std::min(groups - begin % groups, end - begin);
      work(begin / groups % strips, first, first + size);
    }
  });
}

}  // namespace opweld::pool
