# RUN: %python %s
"""Element types, head dims, grouped heads, and lengths around the edges of tiles."""

from attention_case import Case, check
from under_test import deal_in_turn, if_tested

# Eight in a row, so that every target has each type in prefill and in decode.
prefill = [
    Case(queries, keys, element, dim=dim, value_dim=value_dim, mask=mask, heads=heads, kv_heads=kv)
    for element, dims in {
        "f16": [(128, 0), (64, 0), (1, 0), (256, 0), (6, 3), (72, 0), (192, 128), (96, 40)],
        "bf16": [(33, 7), (128, 0), (80, 0), (16, 0), (255, 129), (64, 256), (2, 1), (64, 0)],
        "f32": [(17, 0), (256, 8), (64, 0), (5, 0), (32, 100), (1, 2), (24, 0), (128, 0)],
    }.items()
    for (dim, value_dim), (queries, keys, mask, heads, kv) in zip(
        dims,
        [
            (129, 129, "t", 1, 1),
            (65, 191, "b", 4, 2),
            (257, 63, "0", 1, 1),
            (33, 65, "b", 3, 1),
            (127, 31, "b", 2, 2),
            (23, 130, "0", 6, 2),
            (70, 97, "t", 1, 1),
            (100, 1, "0", 2, 1),
        ],
    )
]
decode = [
    Case(queries, keys, element, batch=2, heads=heads, kv_heads=kv, mask="b").but(
        dim=dim, value_dim=value_dim, lse=dim % 2 == 0
    )
    for element, dims in {
        "f16": [(7, 9), (256, 0), (64, 0), (128, 0), (40, 24), (160, 0), (1, 0), (128, 64)],
        "bf16": [(128, 0), (3, 0), (200, 0), (48, 250), (64, 0), (8, 0), (112, 0), (31, 0)],
        "f32": [(64, 0), (128, 0), (3, 20), (12, 0), (256, 0), (9, 0), (16, 1), (72, 0)],
    }.items()
    for (dim, value_dim), (queries, keys, heads, kv) in zip(
        dims,
        [
            (1, 1, 1, 1),
            (1, 129, 4, 2),
            (3, 127, 5, 1),
            (17, 17, 1, 1),
            (64, 65, 2, 2),
            (1, 33, 33, 1),
            (2, 513, 2, 1),
            (5, 2, 3, 1),
        ],
    )
]
check(prefill + decode, dealer=deal_in_turn)

# Workgroups that stay on their compute units take so many blocks in several sections of heads.
if if_tested("sm_90a"):
    check([Case(1100, 24, dim=72, heads=100, kv_heads=100, mask="t")])
