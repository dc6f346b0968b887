// Multi-scale deformable attention, as in Deformable DETR.
#pragma once

#include <algorithm>
#include <opweld/op.hpp>

template <class T>
struct DeformableAttention {
  static constexpr opweld::About about{
      .summary = "Each query sums bilinear samples from feature maps of several sizes.",
      .independent = true,
      .cases = "pixels=300 queries=20 heads=8 d=32 levels=4 points=4"};

  opweld::In<T> value{"value", "[..., pixels, heads, d]", {.doc = "the maps, one after another"}};
  opweld::In<int64_t> spatial_shapes{"spatial_shapes", "[levels, 2]", {.doc = "height and width"}};
  opweld::In<int64_t> level_start_index{"level_start_index", "[levels]"};
  opweld::In<T> sampling_locations{
      "sampling_locations",
      "[..., queries, heads, levels, points, 2]",
      {.doc = "x and y; a map spans 0 to 1", .low = -0.2, .high = 1.2}};
  opweld::In<T> attention_weights{
      "attention_weights", "[..., queries, heads, levels, points]", {.low = 0, .high = 0.25}};
  opweld::Out<T> output{"output", "[..., queries, heads * d]"};

  opweld::Require fits_in_int{"pixels <= 1073741824"};
  opweld::Dim items{"... * queries * heads"}, pixels{"pixels"}, queries{"queries"};
  opweld::Dim heads{"heads"}, d{"d"}, levels{"levels"}, points{"points"};

  using Real = opweld::Acc<T>;

  // Calls add(channels, weight) for each pixel that one head of one query reads. The indices come
  // from tensors, so none is trusted: a map that does not lie inside `value` adds nothing, and
  // neither does a location that is outside its map or not a number.
  template <class Add>
  OPWELD_HD void for_each_tap(int64_t item, const Add& add) const {
    const int64_t pitch = heads * d;
    const int64_t head = item / (queries * heads) * pixels * pitch + item % heads * d;
    for (int64_t level = 0; level < levels; ++level) {
      if (!lies_inside(level)) continue;
      const auto height = static_cast<int>(spatial_shapes[2 * level]);
      const auto width = static_cast<int>(spatial_shapes[2 * level + 1]);
      const T* map = &value[head + level_start_index[level] * pitch];
      const int64_t first = (item * levels + level) * points;
      for (int64_t i = first; i < first + points; ++i) {
        const Real x = Real{sampling_locations[2 * i]} * width - Real{0.5};
        const Real y = Real{sampling_locations[2 * i + 1]} * height - Real{0.5};
        const Real weight = attention_weights[i];
        if (!(x > -1 && x < width && y > -1 && y < height)) continue;
        const auto left = static_cast<int>(std::floor(x));
        const auto top = static_cast<int>(std::floor(y));
        const Real across[] = {1 - (x - left), x - left};
        const Real down[] = {1 - (y - top), y - top};
        for (int corner = 0; corner < 4; ++corner) {
          const int column = left + corner % 2;
          const int row = top + corner / 2;
          if (column < 0 || column >= width || row < 0 || row >= height) continue;
          add(map + (row * width + column) * pitch, weight * down[corner / 2] * across[corner % 2]);
        }
      }
    }
  }

  OPWELD_HD bool lies_inside(int64_t level) const {
    const int64_t height = spatial_shapes[2 * level];
    const int64_t width = spatial_shapes[2 * level + 1];
    const int64_t start = level_start_index[level];
    return height > 0 && height <= pixels && width > 0 && width <= pixels && start >= 0 &&
           start <= pixels - height * width;
  }

  void reference() const {
    for (int64_t i = 0; i < output.size(); ++i) {
      Real sum = 0;
      for_each_tap(i / d, [&](const T* channels, Real weight) { sum += weight * channels[i % d]; });
      output[i] = sum;
    }
  }

  // Random maps would seldom lie inside `value`, so `opweld check` gets a pyramid that does.
  void make_valid() const {
    int64_t start = 0;
    for (int64_t level = 0; level < levels; ++level) {
      const int64_t room = level + 1 < levels ? (pixels - start + 1) * 3 / 4 : pixels - start;
      const auto height = std::max<int64_t>(1, static_cast<int64_t>(std::sqrt(room * 2 / 3)));
      spatial_shapes.writable()[2 * level] = height;
      spatial_shapes.writable()[2 * level + 1] = room / height;
      level_start_index.writable()[level] = start;
      start += room / height * height;
    }
  }
};

OPWELD_OP(DeformableAttention, "vision", float, opweld::f16, opweld::bf16);
