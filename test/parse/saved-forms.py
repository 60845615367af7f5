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

# What cannot be read, and cannot be seen in an editor either, is named.
for text, cause in [
    (b"\x1b[32m" + broken, b"0x1B (a terminal's colour code)"),
    (broken.replace(b"  ", "\u00a0".encode()), b"0xC2 (a no-break space)"),
    (("\ufeff" + broken.decode()).encode("utf-16-le"), b"0xFF (UTF-16: save the file as UTF-8)"),
    (("\ufeff" + broken.decode()).encode("utf-16-be"), b"0xFE (UTF-16: save the file as UTF-8)"),
    (broken.replace(b"  ", "\u00a7".encode()), b"0xC2"),
]:
    status, _, error = read(text)
    assert status == 1 and error.endswith(b"found byte " + cause), error
