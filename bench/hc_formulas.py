"""The hyper-connections in plain PyTorch: the benchmarks' peer and, in double, the tests' oracle.

The arithmetic is done in the type of the float inputs.
"""

import torch


def logits(x, hc_fn, hc_scale, hc_base, norm_eps):
    flat = x.flatten(-2).to(hc_fn.dtype)
    mix = flat @ hc_fn.T * torch.rsqrt(flat.square().mean(-1, keepdim=True) + norm_eps)
    m = x.shape[-2]
    sizes = [m, m, m * m][: len(hc_scale)]
    parts = zip(mix.split(sizes, -1), hc_scale.unbind(), hc_base.split(sizes), strict=True)
    return [part * scale + base for part, scale, base in parts]


def mixed(x, pre):
    return (pre.unsqueeze(-1) * x.to(pre.dtype)).sum(-2).to(x.dtype)


def normed(y, weight, eps, dtype):
    if weight is None:
        return y
    wide = y.to(dtype)
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight).to(y.dtype)


def hc_head(x, hc_fn, hc_scale, hc_base, *, hc_eps=1e-6, norm_eps=1e-6):
    (pre,) = logits(x, hc_fn, hc_scale, hc_base, norm_eps)
    return mixed(x, pre.sigmoid() + hc_eps)


def hc_post(x, residual, post, comb):
    added = post.unsqueeze(-1) * x.to(post.dtype).unsqueeze(-2)
    return (added + comb.transpose(-1, -2) @ residual.to(comb.dtype)).to(x.dtype)


def hc_pre_delayed(
    x,
    hc_fn,
    hc_scale,
    hc_base,
    pre,
    norm_weight=None,
    *,
    hc_mult=4,
    hc_sinkhorn_iters=20,
    hc_eps=1e-6,
    norm_eps=1e-6,
    rms_eps=1e-6,
):
    own, post, comb = logits(x, hc_fn, hc_scale, hc_base, norm_eps)
    own = own.sigmoid() + hc_eps
    comb = comb.unflatten(-1, (hc_mult, hc_mult)).softmax(-1) + hc_eps
    comb = comb / (comb.sum(-2, keepdim=True) + hc_eps)
    for _ in range(hc_sinkhorn_iters - 1):
        comb = comb / (comb.sum(-1, keepdim=True) + hc_eps)
        comb = comb / (comb.sum(-2, keepdim=True) + hc_eps)
    y = normed(mixed(x, own if pre is None else pre), norm_weight, rms_eps, hc_fn.dtype)
    return y, 2 * post.sigmoid(), comb, own


def hc_pre(x, hc_fn, hc_scale, hc_base, norm_weight=None, **attributes):
    return hc_pre_delayed(x, hc_fn, hc_scale, hc_base, None, norm_weight, **attributes)[:3]


hc_pre_norm = hc_pre


def hc_post_pre(x, residual, post, comb, *rest, **attributes):
    streams = hc_post(x, residual, post, comb)
    return streams, *hc_pre(streams, *rest, **attributes)


def hc_post_pre_delayed(x, residual, post, comb, *rest, **attributes):
    streams = hc_post(x, residual, post, comb)
    return streams, *hc_pre_delayed(streams, *rest, **attributes)


def random_inputs(operator, tokens, d, dtype=torch.bfloat16, device="cpu", m=4):
    """Every input of an operator, by name, distributed as in a trained model."""
    names = [info.name for info in operator.schema.inputs]
    rows, scales = (m, 1) if operator.schema.name == "HcHead" else ((2 + m) * m, 3)

    def normal(*shape, dtype=torch.float32):
        return torch.randn(shape, dtype=dtype, device=device)

    def streams():
        return normal(tokens, m, d, dtype=dtype)

    makers = {
        "x": (lambda: normal(tokens, d, dtype=dtype)) if "residual" in names else streams,
        "residual": streams,
        "post": lambda: 2 * normal(tokens, m).sigmoid(),
        "comb": lambda: normal(tokens, m, m).softmax(-2),
        "pre": lambda: normal(tokens, m).sigmoid(),
        "hc_fn": lambda: normal(rows, m * d) / max(m * d, 1) ** 0.5,
        "hc_scale": lambda: torch.ones(scales, device=device),
        "hc_base": lambda: normal(rows) / 2,
        "norm_weight": lambda: normal(d, dtype=dtype),
    }
    return {name: makers[name]() for name in names}
