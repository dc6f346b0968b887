import re
from pathlib import Path

import pytest

import opweld

FAULTY = {
    "CropAndResizeDynamic": "input_dims.input1: 'input1' is not among the inputs",
    "CustomEmbLayerNormPluginDynamic": "attribute_dim_range.bert_embeddings_word_embedding:",
    "CustomModulatedDeformConv2d": "attribute_dims.stride says 2",
}

# DeBERTa's attention: content to content, to position and from position, in logarithmic buckets.
DISENTANGLED = """
  int64_t place(int64_t distance) const {
    const int64_t near = span / 2, far = std::abs(distance);
    if (far > near) {
      const double scale = (near - 1) / std::log((2.0 * span - 1) / near) * (1 - 1e-7);
      const int64_t bucket = near + std::ceil(std::log(1.0 * far / near) * scale);
      distance = distance < 0 ? -bucket : bucket;
    }
    return std::min(std::max<int64_t>(distance + span, 0), 2 * span - 1);
  }
  void reference() const {
    const int64_t n = data0.dim(1);
    for (int64_t at = 0; at < output.size(); ++at) {
      const int64_t head = at / (n * n), i = at / n % n, j = at % n, slot = place(i - j);
      opweld::Acc<T> sum = data0[at];
      sum += data1[(head * n + i) * 2 * span + slot];
      sum += data2[(head * n + j) * 2 * span + slot];
      output[at] = sum * factor;
    }
  }
};
"""


@pytest.fixture(scope="module")
def library(nvidia, run, build_together, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvidia")
    for spec in (nvidia / "specs").iterdir():
        if spec.name.removesuffix("_PluginConfig.yaml") not in FAULTY:
            run("import", spec, "-o", folder, "--domain", "nvidia")
    header = folder / "disentangled_attention_trt.hpp"
    text = re.sub(r"  void infer.*\n};\n", DISENTANGLED, header.read_text(), flags=re.DOTALL)
    text = re.sub(r"\[\.\.\.data[12]]", "[b, n, 2 * span]", text)
    header.write_text(
        text.replace("[...data0]", "[b, n, n]").replace('"output", ""', '"output", "[b, n, n]"')
    )
    return build_together(folder)


def test_every_sound_description_compiles(nvidia, library):
    assert len(list(library.ops)) == len(list((nvidia / "specs").iterdir())) - len(FAULTY)


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_description_gets_its_key_and_fault(nvidia, command, tmp_path, name):
    status, _, err = command(
        "import", nvidia / "specs" / f"{name}_PluginConfig.yaml", "-o", tmp_path
    )
    assert status == 2 and FAULTY[name] in err


def test_disentangled_attention_matches_the_golden_data(nvidia, library, command):
    spec = nvidia / "specs" / "DisentangledAttentionPlugin_PluginConfig.yaml"
    golden = nvidia / "golden" / "DisentangledAttention_PluginGoldenIO.json"
    status, out, _ = command("check", library.path, "--spec", spec, "--golden", golden)
    assert status == 0 and out.count("ok     golden") == 3, out


def test_the_fully_connected_example_keeps_to_nvidias_description(nvidia, run):
    example = Path(opweld.__file__).parents[2] / "examples" / "custom_fc"
    run("check", example, "--spec", nvidia / "specs" / "CustomFCPluginDynamic_PluginConfig.yaml")
