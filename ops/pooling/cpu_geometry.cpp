#include <opweld/ops/pooling/cpu_geometry.h>

namespace opweld::pool {
namespace {

// Nothing is pooled along it, as along time in many video models.
bool is_untouched(const Axis<int64_t>& axis) {
  return axis.in == axis.out && (axis.adaptive() || (axis.kernel == 1 && axis.stride == 1));
}

Axis<int64_t> whole_image(const Axis<int64_t>* axes) {
  const int64_t size = axes[0].in * axes[1].in * axes[2].in;
  return {.in = size, .kernel = size};
}

}  // namespace

Windows::Windows(const Axis<int64_t>& axis) : Axis(axis) {
  for (int64_t o = 0; o < std::min(out, kKept); ++o) kept_[o] = find(o);
}

Span<int64_t> Windows::find(int64_t o) const { return span(o); }

Geometry::Geometry(int64_t image_count, int64_t channels, const Axis<int64_t>* axes, bool global)
    : images(image_count * (is_untouched(axes[0]) ? axes[0].in : 1)),
      inner(channels),
      is_global(global),
      depth(global || is_untouched(axes[0]) ? Axis<int64_t>{} : axes[0]),
      down(global ? Axis<int64_t>{} : axes[1]),
      across(global ? whole_image(axes) : axes[2]) {
  for (int64_t row = 0; row < std::min(rows, kKept); ++row) bands_[row] = find_band(row);
}

Band Geometry::find_band(int64_t row) const {
  const Span<int64_t> layers = depth.span(row / down.out);
  const Span<int64_t> own = down.span(row % down.out);
  if (layers.taps == 0 || own.taps == 0) return {0, 0, 0, 0, 0, 1};
  return {(layers.first * down.in + own.first) * row_in,
          layers.taps,
          own.taps,
          (layers.taps - 1) * layer_step + (own.taps - 1) * row_step + row_in,
          std::clamp<int64_t>(down.end(row % down.out) - down.in, 0, down.in) * row_in,
          static_cast<double>(layers.divisor) * own.divisor};
}

}  // namespace opweld::pool
