"""Generates text with GPT-2 and a key-value cache. It needs ``pip install "symcomp[gpt2]"``."""

import argparse
import json
from pathlib import Path

import numpy as np

import symcomp as sc
import symcomp.tensor as st
from symcomp import nn


def linear(params, name, x):
    return x @ params[f"{name}.weight"] + params[f"{name}.bias"]


def norm(params, name, x):
    return nn.layer_norm(x, params[f"{name}.weight"], params[f"{name}.bias"])


def attend(params, name, x, past, seen):
    """Each token's mix of the tokens that it sees, and the keys and values of all so far."""
    heads, _, width = past[0].shape
    parts = linear(params, f"{name}.c_attn", x).reshape(x.shape[0], 3, heads, width)
    queries, *new = parts.transpose(1, 2, 0, 3)
    keys, values = (st.concatenate(pair, axis=1) for pair in zip(past, new))
    mixed = nn.scaled_dot_product_attention(queries, keys, values, seen)
    return linear(params, f"{name}.c_proj", mixed.swapaxes(0, 1).reshape(x.shape)), (keys, values)


def forward(params, tokens, cache):
    """The logits of the token after these, and the cache with them added.

    The cache has each layer's keys and values, of shape (heads, earlier tokens, head width). No
    size is fixed, so one compilation serves the prompt and every step after it.
    """
    earlier, count = cache[0][0].shape[1], tokens.shape[0]
    positions = earlier + st.arange(count)
    seen = st.arange(earlier + count) <= positions[:, None]
    x, grown = params["wte.weight"][tokens] + params["wpe.weight"][positions], []
    for layer, past in enumerate(cache):
        name = f"h.{layer}"
        mixed, present = attend(params, f"{name}.attn", norm(params, f"{name}.ln_1", x), past, seen)
        x += mixed
        hidden = linear(params, f"{name}.mlp.c_fc", norm(params, f"{name}.ln_2", x))
        x += linear(params, f"{name}.mlp.c_proj", nn.gelu(hidden, approximate="tanh"))
        grown.append(present)
    return params["wte.weight"] @ norm(params, "ln_f", x[-1]), grown


def empty_cache(config):
    empty = np.zeros((config["n_head"], 0, config["n_embd"] // config["n_head"]), "float32")
    return [(empty, empty)] * config["n_layer"]


def generate(step, params, config, prompt, count, temperature=0.0, seed=0):
    """Up to `count` tokens after the prompt. A temperature of 0 takes the likeliest each time."""
    rng, cache = np.random.default_rng(seed), empty_cache(config)
    tokens = prompt or [config["bos_token_id"]]
    for _ in range(min(count, config["n_positions"] + 1 - len(tokens))):
        logits, cache = step(params, np.array(tokens), cache)
        # The largest of the logits plus Gumbel noise is a draw from their softmax.
        tokens = [int(np.argmax(logits + temperature * rng.gumbel(size=len(logits))))]
        if tokens == [config["eos_token_id"]]:
            return
        yield tokens[0]


def load(model):
    """The parameters, configuration and tokenizer in a folder, or under a name on the hub."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    def path(name):
        return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))

    stored = load_file(path("model.safetensors"))
    params = {name.removeprefix("transformer."): array for name, array in stored.items()}
    config = json.loads(path("config.json").read_bytes())
    return params, config, Tokenizer.from_file(str(path("tokenizer.json")))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best thing about compilers is")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--tokens", type=int, default=40, help="the most to generate")
    parser.add_argument("--temperature", type=float, default=0.7)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    params, config, tokenizer = load(options.model)
    prompt = tokenizer.encode(options.prompt).ids
    if len(prompt) > config["n_positions"]:
        parser.error(f"the prompt has {len(prompt)} tokens, over {config['n_positions']}")
    settings = options.tokens, options.temperature, options.seed
    print(
        tokenizer.decode([*prompt, *generate(sc.jit(forward), params, config, prompt, *settings)])
    )


if __name__ == "__main__":
    main()
