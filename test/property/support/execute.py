"""Runs one function on the device under test."""

import os
import subprocess

import numpy as np


def execute(folder, text, inputs, result_count, *flags):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "graph.ir").write_text(text)
    device = os.environ.get("ATTN_TEST_DEVICE", "emu")
    command = ["attn-run", str(folder / "graph.ir"), f"--device={device}", *flags]
    for number, array in enumerate(inputs):
        np.save(folder / f"in{number}.npy", array)
        command.append(f"--input={folder}/in{number}.npy")
    command += [f"--output={folder}/out{number}.npy" for number in range(result_count)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, text + done.stderr
    return [np.load(folder / f"out{number}.npy") for number in range(result_count)]
