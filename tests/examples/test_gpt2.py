"""The GPT-2 example, on small random weights, against a NumPy version that has no cache."""

import runpy
from pathlib import Path

import numpy as np
from scipy import special

import symcomp as sc

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "gpt2.py"))
CONFIG = {"n_layer": 2, "n_head": 2, "n_embd": 6, "n_positions": 8}
CONFIG |= {"bos_token_id": 0, "eos_token_id": None}


def random_params(words=11, width=6):
    layers = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4)}
    layers |= {"mlp.c_proj": (4, 1), "ln_1": (1,), "ln_2": (1,)}
    shapes = {"wte": (words, width), "wpe": (CONFIG["n_positions"], width), "ln_f": (width,)}
    for k in range(CONFIG["n_layer"]):
        shapes |= {f"h.{k}.{name}": np.multiply(shape, width) for name, shape in layers.items()}
    rng = np.random.default_rng(0)
    return {
        f"{name}.{kind}": rng.normal(0, 0.7, size).astype("float32")
        for name, shape in shapes.items()
        for kind, size in [("weight", shape), ("bias", shape[-1])]
    }


PARAMS = random_params()


def next_logits(tokens):
    def linear(name, x):
        return x @ PARAMS[f"{name}.weight"] + PARAMS[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * PARAMS[f"{name}.weight"] + PARAMS[f"{name}.bias"]

    def head(q, k, v):
        scores = np.where(np.tri(len(q)), q @ k.T / np.sqrt(q.shape[1]), -np.inf)
        return special.softmax(scores, -1) @ v

    x = np.double(PARAMS["wte.weight"][tokens]) + PARAMS["wpe.weight"][: len(tokens)]
    for name in ("h.0", "h.1"):
        parts = np.hsplit(linear(f"{name}.attn.c_attn", norm(f"{name}.ln_1", x)), 3)
        heads = map(head, *(np.hsplit(part, CONFIG["n_head"]) for part in parts))
        x += linear(f"{name}.attn.c_proj", np.hstack(list(heads)))
        h = linear(f"{name}.mlp.c_fc", norm(f"{name}.ln_2", x))
        gelu = h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))) / 2
        x += linear(f"{name}.mlp.c_proj", gelu)
    return PARAMS["wte.weight"] @ norm("ln_f", x[-1])


def test_the_cache_gives_the_logits_of_the_whole_text(target):
    step = sc.jit(EXAMPLE["forward"], target=target)
    text, cache = [], EXAMPLE["empty_cache"](CONFIG)
    for tokens in ([3, 1, 4], [1, 5], [9]):
        logits, cache = step(PARAMS, np.array(tokens), cache)
        text += tokens
        expected = next_logits(text).astype("float32")
        np.testing.assert_allclose(logits, expected, 1e-4, 1e-4, strict=True)


def test_generation_is_greedy_until_the_context_is_full_or_the_text_ends():
    step, text = sc.jit(EXAMPLE["forward"], target="numpy"), [3, 1, 4]
    while len(text) <= CONFIG["n_positions"]:
        text.append(next_logits(text).argmax())
    assert list(EXAMPLE["generate"](step, PARAMS, CONFIG, text[:3], 100)) == text[3:]
    assert not list(
        EXAMPLE["generate"](step, PARAMS, CONFIG | {"eos_token_id": text[3]}, text[:3], 9)
    )
