# RUN: %python %s %examples/sliding-window.ir %S/native.ir %S/../import/forms.mlir
"""However an editor saves a file, it is the same graph, and errors keep their line and column."""

import subprocess
import sys
from pathlib import Path

FORMS = {
    "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
    "byte-order mark": lambda text: b"\xef\xbb\xbf" + text,
    "trailing blanks": lambda text: text.replace(b"\n", b" \t\n"),
    "no last newline": lambda text: text.rstrip(),
    "Latin-1 comment": lambda text: text + b"// caf\xe9",
}


def read(text):
    done = subprocess.run(
        ["attn-opt", "--pass-pipeline="], input=text, capture_output=True, check=False
    )
    return done.returncode, done.stdout, done.stderr.split(b"\n")[0]


for path in sys.argv[1:]:
    clean = Path(path).read_bytes()
    want = read(clean)
    assert want[0] == 0, want
    for name, save in FORMS.items():
        assert read(save(clean)) == want, (path, name)
    assert read(clean.replace(b"  ", b"\t")) == want, path

broken = b"func.func @f(%x: f32) {\n  %0 = attn.add %x, %y\n}\n"
for name, save in FORMS.items():
    assert read(save(broken)) == (1, b"", b"<stdin>:2:21: error: %y is not defined"), name
