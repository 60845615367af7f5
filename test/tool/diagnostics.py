# RUN: %python %s
"""Locations, carets, --split-input-file and --verify-diagnostics."""

import subprocess

GOOD = "func.func @f(%x: f32) {\n  return %x\n}\n"
BAD = "func.func @f(%x: i32) {\n  %y = attn.exp %x\n  return %y\n}\n"
MARKER = "// -----\n"


def opt(text, *flags, status=1):
    done = subprocess.run(
        ["attn-opt", *flags], input=text.encode(), capture_output=True, check=False
    )
    assert done.returncode == status, done
    return done.stdout.decode(), done.stderr.decode()


output, error = opt(BAD)
assert not output
assert error == "<stdin>:2:8: error: 'exp' takes floats, not i32\n  %y = attn.exp %x\n       ^\n", (
    error
)
assert opt("\ufeff" + BAD.replace("\n", "\r\n"))[1] == error

# The caret stands under its character, past tabs and UTF-8, and no control character is shown.
_, error = opt('func.func\t@"é\x1b"(%x: what) {}')
assert error.splitlines()[1:] == ['func.func\t@"é "(%x: what) {}', " " * 9 + "\t" + " " * 10 + "^"]

# Only the nearby part of a long line is shown.
_, error = opt(" " * 100000 + "what" + " " * 100000)
_, line, caret = error.splitlines()
assert error.startswith("<stdin>:1:100001: ") and len(error) < 1000
assert line[caret.index("^") :].startswith("what")

# Parts stand alone, a failed one does not stop the next, and lines count from the top of the file.
output, error = opt(GOOD + MARKER + BAD + MARKER + GOOD, "--split-input-file")
assert output.count("func.func @f") == 2 and output.count(MARKER) == 2
assert error.startswith("<stdin>:6:8: error")
opt(GOOD + MARKER + GOOD)
opt((GOOD + MARKER + GOOD).replace("\n", "\r\n"), "--split-input-file", status=0)


def verify(before="", beside="", after="", status=0):
    text = BAD.replace("  %y = attn.exp %x\n", f"{before}  %y = attn.exp %x{beside}\n{after}")
    return opt(GOOD + MARKER + text, "--split-input-file", "--verify-diagnostics", status=status)[1]


assert not verify(beside=" // expected-error {{takes floats}}")
assert not verify(before="// expected-error@+1 {{exp}}\n")
assert not verify(before="// expected-error @below {{exp}}\n// expected-error @below {{i32}}\n")
assert not verify(after="// expected-error @-1 {{exp}}\n")
assert not verify(after="// expected-error @above {{exp}}\n")
assert "6:8: error: unexpected error: 'exp' takes" in verify(status=1)
assert '"other" was not produced' in verify(beside=" // expected-error {{other}}", status=1)
assert '"exp" was not produced' in verify(beside=" // expected-remark {{exp}}", status=1)
assert '"exp" was not produced' in verify(before="// expected-error @+2 {{exp}}\n", status=1)
assert "names no line" in verify(before="// expected-error @+99 {{exp}}\n", status=1)
