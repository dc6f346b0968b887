// Non-maximum suppression, as ONNX defines it. How many boxes survive depends on the data.
#pragma once

#include <algorithm>
#include <opweld/op.hpp>
#include <vector>

#include "box.hpp"

struct Nms {
  static constexpr opweld::About about{
      .summary = "For each class, keeps the best boxes that do not overlap a better one.",
      .cases = "batch=2 classes=3 n=700; batch=9 classes=8 n=5"};

  opweld::In<float> boxes{"boxes", "[batch, n, 4]", {.doc = "y1 x1 y2 x2", .low = 0, .high = 1}};
  opweld::In<float> scores{"scores", "[batch, classes, n]"};
  opweld::Out<int64_t> selected{"selected", "[found, 3]", {.doc = "batch, class and box"}};
  opweld::Count found{"found", "batch * classes * min(n, max_output_boxes_per_class)"};

  opweld::Attr<int64_t> max_boxes{"max_output_boxes_per_class", 100, {.min = 0}};
  opweld::Attr<float> iou_threshold{"iou_threshold", 0.5F, {.min = 0, .max = 1}};
  opweld::Attr<float> score_threshold{"score_threshold", 0, {.doc = "a score must exceed it"}};
  opweld::Attr<bool> center_point_box{"center_point_box", false, {.doc = "boxes are x y w h"}};

  // A list is one class of one image.
  opweld::Dim lists{"batch * classes"}, classes{"classes"}, n{"n"};
  opweld::Dim limit{"min(n, max_output_boxes_per_class)"};
  opweld::Require fits_in_a_key{"n < 4294967296"};

  // For the kernels, which take all lists at once and join the results afterwards.
  opweld::Workspace<uint64_t> keys{"[batch, classes, n]"};
  opweld::Workspace<int64_t> kept{"[batch, classes, min(n, max_output_boxes_per_class)]"};
  opweld::Workspace<int64_t> kept_count{"[batch, classes]"};

  OPWELD_HD Box box(int64_t list, int64_t i) const {
    const float* numbers = &boxes[(list / classes * n + i) * 4];
    return center_point_box ? Box::from_center(numbers) : Box::from_corners(numbers);
  }

  OPWELD_HD void write(int64_t row, int64_t list, int64_t i) const {
    selected[3 * row] = list / classes;
    selected[3 * row + 1] = list % classes;
    selected[3 * row + 2] = i;
  }

  void reference() const {
    int64_t rows = 0;
    for (int64_t list = 0; list < lists; ++list) {
      const float* score = scores.data() + list * n;
      std::vector<int64_t> order;
      for (int64_t i = 0; i < n; ++i) {
        if (score[i] > score_threshold) order.push_back(i);
      }
      std::stable_sort(order.begin(), order.end(),
                       [score](int64_t a, int64_t b) { return score[a] > score[b]; });
      for (int64_t taken = 0; taken < limit && !order.empty(); ++taken) {
        const int64_t best = order.front();
        write(rows++, list, best);
        std::erase_if(order, [&](int64_t i) {
          return i == best || overlap(box(list, i), box(list, best)) > iou_threshold;
        });
      }
    }
    found.set(rows);
  }
};

OPWELD_OP(Nms, "detection");
