"""Puts the operator into transformers' Deformable DETR, and runs that in ONNX Runtime."""

from pathlib import Path

import onnxruntime
import torch
from transformers import DeformableDetrConfig, DeformableDetrForObjectDetection, ResNetConfig
from transformers.models.deformable_detr.modeling_deformable_detr import (
    DeformableDetrMultiscaleDeformableAttention,
)

import opweld
import opweld.onnxruntime
import opweld.torch

library = opweld.load(Path(__file__).parent)
ops = opweld.torch.register(library)


class Attention(torch.nn.Module):
    def forward(self, value, shapes, _shapes_list, starts, locations, weights, _im2col_step):
        return ops.deformable_attention(value, shapes, starts, locations, weights)


class Detector(torch.nn.Module):
    """A small Deformable DETR with random weights, from an image to logits and boxes."""

    def __init__(self):
        super().__init__()
        backbone = ResNetConfig(
            embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_indices=[1, 2]
        )
        config = DeformableDetrConfig(
            backbone_config=backbone,
            num_feature_levels=3,
            num_queries=10,
            d_model=64,
            encoder_layers=1,
            encoder_ffn_dim=64,
            decoder_layers=2,
            decoder_ffn_dim=64,
        )
        self.detr = DeformableDetrForObjectDetection(config)
        # A new model's offsets and attention weights would not depend on the image.
        for parameter in self.parameters():
            if parameter.ndim == 2:
                torch.nn.init.normal_(parameter, std=0.1)

    def forward(self, image):
        result = self.detr(image)
        return result.logits, result.pred_boxes


def compare():
    """The exported model, its results in ONNX Runtime, and those of the unchanged model."""
    torch.manual_seed(0)
    model = Detector().eval().requires_grad_(False)
    example, image = torch.randn(2, 1, 3, 48, 64)
    expected = [result.numpy() for result in model(image)]

    for module in model.modules():
        if isinstance(module, DeformableDetrMultiscaleDeformableAttention):
            module.attn = Attention()
    exported = torch.onnx.export(model, (example,), verbose=False).model_proto

    options = onnxruntime.SessionOptions()
    opweld.onnxruntime.register(options, library)
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    return exported, session.run(None, {"image": image.numpy()}), expected


if __name__ == "__main__":
    exported, actual, expected = compare()
    count = sum(node.domain == library.domain for node in exported.graph.node)
    print(f"{count} DeformableAttention nodes in ONNX Runtime, against transformers' own model:")
    for name, ours, theirs in zip(("logits", "boxes"), actual, expected, strict=True):
        print(f"{name} differ by at most {abs(ours - theirs).max():.1e}")
