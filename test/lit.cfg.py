# ruff: noqa: F821
import os

import lit.formats

source = config.attn_source_dir
config.name = "attn"
config.test_format = lit.formats.ShTest(execute_external=True)
config.suffixes = [".ir", ".mlir", ".test", ".s", ".py"]
config.excludes = ["Inputs", "support", "lit.cfg.py"]
config.test_source_root = os.path.join(source, "test")
config.test_exec_root = os.path.join(config.attn_binary_dir, "test")
config.environment["PATH"] = os.pathsep.join(
    [os.path.join(config.attn_binary_dir, "bin"), config.llvm_bindir, os.environ["PATH"]]
)
config.environment["PYTHONPATH"] = os.path.join(source, "test", "support")
config.environment["PYTHONDONTWRITEBYTECODE"] = "1"
config.environment["OPENBLAS_NUM_THREADS"] = "1"

corpus = os.path.join(os.path.dirname(source), "shared", "corpus")
if os.path.isdir(corpus):
    config.available_features.add("corpus")

# On a GPU, "auto" still emulates the code that is compiled for other targets.
device = {"emu": "emu", "hip": "auto"}[lit_config.params.get("device", "emu")]
config.environment["ATTN_TEST_DEVICE"] = device

config.substitutions += [
    ("%attn-run", f"attn-run --device={device}"),
    ("%python", config.python),
    ("%corpus", corpus),
    ("%examples", os.path.join(source, "docs", "examples")),
]
