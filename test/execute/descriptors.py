# RUN: %python %s
"""Random descriptors give what NumPy does, interpreted and compiled."""

import subprocess

import numpy as np
from attention_case import softmax_times
from dropout_reference import keep_mask
from programs import REFERENCE, run
from tolerances import assert_close
from under_test import MAIN_TARGET

F32, BSHD, DYNAMIC = 7, 1, -1
BATCH, HEADS, DIM, PAGES, PAGE_SIZE = 3, 4, 8, 5, 3
MASKS = {"0": None, "t": (0, None, 0, 0), "b": (1, None, 0, 0), "b:2,1,1": (1, 2, 1, 1)}
DROPOUT, SEED, OFFSET = 0.25, 11, 5
random = np.random.default_rng(7)


def normal(*shape):
    return random.standard_normal(shape).astype(np.float32)


def flip():
    return int(random.integers(2))


def visible_keys(mask, queries, keys, length):
    i, j = np.ogrid[:queries, :keys]
    visible = np.broadcast_to(j < length, (queries, keys))
    if not MASKS[mask]:
        return visible
    is_bottom_right, left, right, sink_tokens = MASKS[mask]
    i = i + is_bottom_right * (length - queries)
    in_window = left is None or (j >= i - left) | (j < sink_tokens)
    return visible & (j <= i + right) & in_window


def lay_out(sequences, layout, is_packed):
    """From a list of [heads, tokens, dim]."""
    x = np.concatenate(sequences, 1) if is_packed else np.stack(sequences)
    return x.swapaxes(-3, -2) if layout == BSHD else x


def starts(sequences):
    return np.cumsum([0] + [x.shape[1] for x in sequences], dtype=np.int32)


def on_axes(axes, make, extents):
    """An input with those axes of the scores, and the same with the others broadcast."""
    shape = [n if axes >> axis & 1 else 1 for axis, n in enumerate(extents)]
    x = make(*shape)
    lacking = tuple(axis for axis in range(4) if not axes >> axis & 1)
    return x.squeeze(lacking), np.broadcast_to(x, extents)


class ScoreInputs:
    """Chooses among the inputs that follow the scale, and says what they do."""

    def __init__(self, d, queries, keys):
        d |= {name: flip() * int(random.integers(1, 16)) for name in ("bias_axes", "mask_axes")}
        flags = "has_alibi", "has_window_input", "has_dropout", "has_strides"
        d |= {name: flip() for name in flags}
        self.d, extents = d, (BATCH, HEADS, queries, keys)
        bias, self.bias = on_axes(d["bias_axes"], normal, extents)
        mask, self.mask = on_axes(d["mask_axes"], lambda *shape: normal(*shape) > -1, extents)
        self.slopes = abs(normal(HEADS))
        self.window = random.integers(-1, 3, 2, dtype=np.int32)
        optional = {"bias_axes": bias, "mask_axes": mask, "has_alibi": self.slopes}
        optional["has_window_input"] = self.window
        self.arrays = [array for name, array in optional.items() if d[name]]
        self.arrays += [np.float32(DROPOUT), np.array([SEED, OFFSET])] * d["has_dropout"]

    def apply(self, b, logits, length):
        d, (_, queries, keys) = self.d, logits.shape
        i, j = np.ogrid[:queries, :keys]
        ahead = j - i - (d["mask"] != "t") * (length - queries)
        if d["bias_axes"]:
            logits = logits + self.bias[b, :, :queries, :keys]
        if d["has_alibi"]:
            logits = logits - self.slopes[:, None, None] * abs(ahead)
        if d["mask_axes"]:
            logits = np.where(self.mask[b, :, :queries, :keys], logits, -np.inf)
        if d["has_window_input"]:
            (left, right), sink_tokens = self.window, d["mask"] == "b:2,1,1"
            is_past = (left >= 0) & (-ahead > left) & (j >= sink_tokens)
            logits = np.where(is_past | (right >= 0) & (ahead > right), -np.inf, logits)
        return logits

    def factors(self, b, queries, keys):
        """What dropout multiplies the weights by."""
        if not self.d["has_dropout"]:
            return 1
        heads = range(b * HEADS, (b + 1) * HEADS)
        kept = [keep_mask(SEED, OFFSET, head, queries, keys, DROPOUT) for head in heads]
        return np.stack(kept) / (1 - DROPOUT)


def check_one(target, run_time_sizes, has_score_inputs=False):
    d = {"element": F32, "q_layout": flip(), "kv_layout": flip(), "mask": random.choice([*MASKS])}
    d |= {name: flip() for name in ("packs_queries", "has_key_lengths", "has_sinks", "returns_lse")}
    d |= {"packs_keys": d["packs_queries"] * flip(), "has_scale_input": flip()}
    d |= {"scale": 0 if d["has_scale_input"] else 0.5 * flip(), "soft_cap": 2 * flip()}
    d |= {"batch": BATCH, "heads": HEADS, "head_dim": DIM}
    d |= {"kv_heads": 2 * flip(), "value_dim": 5 * flip()}
    kv_heads, value_dim = d["kv_heads"] or HEADS, d["value_dim"] or DIM

    q = [normal(HEADS, n, DIM) for n in ([2, 0, 5] if d["packs_queries"] else [4] * BATCH)]
    d["queries"] = starts(q)[-1] if d["packs_queries"] else 4
    inputs = [lay_out(q, d["q_layout"], d["packs_queries"])]
    if not d["packs_keys"] and flip():
        table = random.integers(PAGES, size=(BATCH, 2), dtype=np.int32)
        pools = [normal(PAGES, kv_heads, PAGE_SIZE, dim) for dim in (DIM, value_dim)]
        k, v = ([np.concatenate(pool[row], 1) for row in table] for pool in pools)
        inputs += [*(lay_out(pool, d["kv_layout"], False) for pool in pools), table]
        d |= {"page_size": PAGE_SIZE, "pages": PAGES, "table_width": 2}
    else:
        counts = [0, 3, 6] if d["packs_keys"] else [6] * BATCH
        k, v = ([normal(kv_heads, n, dim) for n in counts] for dim in (DIM, value_dim))
        inputs += [lay_out(x, d["kv_layout"], d["packs_keys"]) for x in (k, v)]
        d["keys"] = sum(counts) if d["packs_keys"] else 6

    lengths = np.array([x.shape[1] for x in k], np.int32)
    if d["has_key_lengths"]:
        lengths = random.integers(lengths + 1, dtype=np.int32)
    sinks = normal(HEADS) if d["has_sinks"] else np.full(HEADS, -np.inf)
    scale = 0.25 if d["has_scale_input"] else d["scale"] or DIM**-0.5
    optional = {"packs_queries": starts(q), "packs_keys": starts(k), "has_key_lengths": lengths}
    optional |= {"has_sinks": sinks, "has_scale_input": np.float32(scale)}
    inputs += [array for name, array in optional.items() if d[name]]

    more = has_score_inputs and ScoreInputs(d, *(max(x.shape[1] for x in xs) for xs in (q, k)))
    inputs += more.arrays if more else []

    results = []
    for b in range(BATCH):
        keys, values = (x[b].repeat(HEADS // kv_heads, 0) for x in (k, v))
        logits = q[b] @ keys.swapaxes(1, 2) * scale
        if d["soft_cap"]:
            logits = d["soft_cap"] * np.tanh(logits / d["soft_cap"])
        logits = more.apply(b, logits, lengths[b]) if more else logits
        visible = visible_keys(d["mask"], *logits.shape[1:], lengths[b])
        logits = np.where(visible, logits, -np.inf).astype("f8")
        weights, lse = softmax_times(logits, np.eye(logits.shape[2]), sinks[:, None, None])
        factors = more.factors(b, *logits.shape[1:]) if more else 1
        results.append((weights * factors @ values, lse))
    out, lse = zip(*results, strict=True)
    wanted = [lay_out(out, d["q_layout"], d["packs_queries"])]
    wanted += [lay_out(lse, 0, d["packs_queries"])[..., 0]] * d["returns_lse"]

    for name in run_time_sizes:
        if d.get(name) and flip():
            d[name] = DYNAMIC
    command = ["api-descriptor", *(f"{name}={value}" for name, value in d.items())]
    text = subprocess.check_output(command, text=True)
    for got, want in zip(run(text, inputs, target), wanted, strict=True):
        assert_close(got, want, 1e-4, " ".join(command))


SEQUENCE_SIZES = ["batch", "queries", "keys", "pages", "table_width"]
MODEL_SIZES = ["heads", "kv_heads", "head_dim", "value_dim", "page_size"]
for _ in range(20):
    check_one(REFERENCE, SEQUENCE_SIZES + MODEL_SIZES)
for _ in range(4):
    check_one(MAIN_TARGET, SEQUENCE_SIZES)
for _ in range(40):
    check_one(REFERENCE, SEQUENCE_SIZES + MODEL_SIZES, True)
for _ in range(8):
    check_one(MAIN_TARGET, SEQUENCE_SIZES, True)
