"""Composable Kernel's dropout mask, drawn as its kernels draw it: by square, lane and byte."""

import numpy as np

WORD = 0xFFFFFFFF


def philox(counter, seed):
    a, b, c, d = counter
    low, high = seed & WORD, seed >> 32
    for _ in range(7):
        first, second = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b, c, d = (second >> 32) ^ b ^ low, second & WORD, (first >> 32) ^ d ^ high, first & WORD
        low, high = (low + 0x9E3779B9) & WORD, (high + 0xBB67AE85) & WORD
    return a, b, c, d


def keep_mask(seed, offset, head, queries, keys, probability):
    """`head` counts over the batch."""
    squares = -(-queries // 32), -(-keys // 32)
    drawn = np.zeros((squares[0] * 32, squares[1] * 32), np.uint8)
    for row, column, lane in np.ndindex(*squares, 64):
        position = offset + head * 64 + lane
        words = philox((position & WORD, position >> 32, row, column), seed)
        rows = [32 * row + 16 * (n // 8) + 8 * (lane // 32) + n % 8 for n in range(16)]
        drawn[rows, 32 * column + lane % 32] = np.array(words, "<u4").view(np.uint8)
    return drawn[:queries, :keys] <= np.floor(255 * (1 - np.float32(probability)))
