"""`pxl.define` at the sizes of the Tensor Comprehensions paper, numpy in to numpy out."""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import pxl
from benchmarks.harness import close_to, optional

TEXT = """
def batched(float(B,N,M) x, float(B,M,K) y) -> (z) { z(b,n,k) +=! x(b,n,m) * y(b,m,k) }

def grouped(float(B,G,C,H,W) x, float(G,F,C,KH,KW) k) -> (y) {
    y(b,g,f,h,w) +=! x(b,g,c,h+i,w+j) * k(g,f,c,i,j)
}

def embed(float(E,D) table, int32(B,L) ids) -> (y) { y(b,d) +=! table(ids(b,l),d) }

def perceptron(float(B,M) x, float(M,N) w1, float(N) b1, float(N,P) w2, float(P) b2,
               float(P,Q) w3, float(Q) b3) -> (y) {
    s(b,n) +=! x(b,m) * w1(m,n)
    s(b,n) = fmax(s(b,n) + b1(n), 0)
    t(b,p) +=! s(b,n) * w2(n,p)
    t(b,p) = fmax(t(b,p) + b2(p), 0)
    y(b,q) +=! t(b,p) * w3(p,q)
    y(b,q) = fmax(y(b,q) + b3(q), 0)
}

def product(float(N,M) x, float(M,K) y) -> (z) { z(n,k) +=! x(n,m) * y(m,k) }
"""


def grouped_by_columns(x, k):
    windows = sliding_window_view(x, k.shape[3:], axis=(3, 4)).transpose(0, 1, 2, 5, 6, 3, 4)
    height, width = windows.shape[-2:]
    y = k.reshape(*k.shape[:2], -1) @ windows.reshape(*x.shape[:2], -1, height * width)
    return y.reshape(*y.shape[:3], height, width)


def grouped_by_images(x, k):
    """An image at a time, so that its columns stay in cache."""
    return np.concatenate([grouped_by_columns(image[None], k) for image in x])


def grouped_by_einsum(x, k):
    windows = sliding_window_view(x, k.shape[3:], axis=(3, 4))
    return np.einsum("bgchwij,gfcij->bgfhw", windows, k, optimize=True)


def grouped_by_torch(torch, x, k):
    y = torch.nn.functional.conv2d(x.flatten(1, 2), k.flatten(0, 1), groups=len(k))
    return y.unflatten(1, k.shape[:2])


def embed_by_sum(table, ids):
    return table.take(ids.T, axis=0).sum(axis=0)


def embed_by_product(table, ids):
    return np.ones(ids.shape[1], table.dtype) @ table.take(ids, axis=0)


def embed_by_torch(torch, table, ids):
    return torch.nn.functional.embedding_bag(ids, table, mode="sum")


def perceptron(x, *layers):
    for weights, bias in zip(layers[::2], layers[1::2], strict=True):
        x = x @ weights
        x += bias
        np.maximum(x, 0, out=x)
    return x


def perceptron_by_torch(torch, x, *layers):
    for weights, bias in zip(layers[::2], layers[1::2], strict=True):
        x = torch.addmm(bias, x, weights).relu_()
    return x


def product_by_torch(torch, x, y):
    return x @ y


def cases(quick):
    """Each has a label, a function's name, its arguments, numpy's forms and PyTorch's."""
    rng = np.random.default_rng(0)

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    count, batch, side = (20, 2, 64) if quick else (500, 32, 1024)
    pair = normal(count, 26, 72), normal(count, 72, 26)
    yield "batched product", "batched", pair, [np.matmul], product_by_torch
    forms = [grouped_by_columns, grouped_by_images, grouped_by_einsum]
    for channels, size in ((16, 14), (4, 56)):
        pair = normal(batch, 32, channels, size, size), normal(32, channels, channels, 3, 3)
        label = f"grouped convolution, {channels} channels at {size}x{size}"
        yield label, "grouped", pair, forms, grouped_by_torch
    table = normal(1000 if quick else 100_000, 64)
    pair = table, rng.integers(len(table), size=(128, 50), dtype=np.int32)
    yield "embedding sums", "embed", pair, [embed_by_sum, embed_by_product], embed_by_torch
    layers = [a for m, n in ((128, 64), (64, 32), (32, 2)) for a in (normal(m, n) / 8, normal(n))]
    yield "perceptron", "perceptron", (normal(128, 128), *layers), [perceptron], perceptron_by_torch
    pair = normal(side, side), normal(side, side)
    yield f"matrix product of {side}", "product", pair, [np.matmul], product_by_torch


def run(bench):
    every = list(cases(bench.quick))
    if not (wanted := [case for case in every if bench.wants(case[0])]):
        return
    module, torch, ratios = pxl.define(TEXT), optional("torch"), []
    device = "cuda" if bench.gpu and torch and torch.cuda.is_available() else "cpu"
    if torch:
        torch.backends.cudnn.allow_tf32 = False  # all compute in single precision

    def with_torch(form, *arrays):
        return form(torch, *(torch.from_numpy(a).to(device) for a in arrays)).cpu().numpy()

    for label, name, arrays, forms, torch_form in wanted:
        calls = {"pxl": bench.rt.map(module[name]), **{form.__name__: form for form in forms}}
        if torch:
            calls["torch"] = functools.partial(with_torch, torch_form)
        expected = forms[0](*(a.astype(float) if a.dtype.kind == "f" else a for a in arrays))
        calls = {key: functools.partial(call, *arrays) for key, call in calls.items()}
        times = bench.time(calls, close_to(expected, atol=1e-3), seconds=0.25)
        peers = {"numpy": min(times[form.__name__] for form in forms)}
        if torch:
            peers[f"torch on {device}"] = times["torch"]
        ratio = bench.ratios(label, times["pxl"], peers)["numpy"]
        if name != "product":
            ratios.append(ratio)
    needed = None if bench.gpu or bench.quick else 2
    if len(wanted) == len(every):
        bench.geometric_mean("the paper's sizes / numpy", ratios, needed)
