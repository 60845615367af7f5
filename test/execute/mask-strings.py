# RUN: %python %s
"""Composable Kernel's masks, sink tokens and sink logits, in prefill, split and paged kernels."""

import numpy as np
from attention_case import Case, check, mask_string_shows

# The rule that the cases are checked by, against rows worked out on paper.
for mask, rows in {
    "t": "10000 11000",
    "b": "11110 11111",
    "2": "00 00 00 10 11",
    "b:1,0": "01100 00110 00011",
    "xt:4": "11000 11100 11110 01111 00111",
    "t:1,0,3": "100000 110000 111000 111100 111110 111011",
}.items():
    want = np.array([[bit == "1" for bit in row] for row in rows.split()])
    i, j = np.ogrid[: len(want), : len(want[0])]
    assert (mask_string_shows(mask, i, j, j.size - i.size) == want).all(), mask

prefill = Case(150, 230, heads=1, dim=16)
masks = ["0", "1", "2", "t:40,0", "b:70,33", "t:-1,65", "b:0,-1", "b:0,0", "xt:4", "xb:131", "xb:0"]
split = Case(2, 1100, heads=4, kv_heads=2, dim=16, lengths=(1100, 600, 2, 0), sinks=True)
paged = split.but(page=4, layouts="bhtd bthd bthd bhtd")
check(
    [prefill.but(mask=mask, sinks=n % 3 == 0) for n, mask in enumerate(masks)]
    + [
        prefill.but(mask="t:1,0,3"),
        prefill.but(mask="b:30,0,70", sinks=True, heads=2, element="bf16"),
        prefill.but(mask="b:9,5,2", queries=230, keys=100, sinks=True),
        prefill.but(mask="t:20,-1,1", queries=300, keys=90, element="f32"),
        prefill.but(mask="t:2147483647,2147483647,2147483647"),
        paged.but(mask="b:40,0,5", queries=100, keys=400, lengths=(399, 60)),
        split.but(mask="b"),
        split.but(mask="b:0,0", element="f32"),
        split.but(mask="b:400,0,300", element="bf16"),
        split.but(mask="b:700,0,4", sinks=False),
        paged.but(mask="b:600,0,7"),
        paged.but(mask="xb:601", element="bf16"),
        paged.but(mask="b:520,1,1", page=1, sinks=False),
    ]
)
