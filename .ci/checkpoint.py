"""Compare memlane with the reference safetensors reader, on a published model.

On each device that `memlane info` lists, the model is loaded as a file, as the download cache's
folder of links, and as shards with an index. Then slices of it are converted and saved, and the
reference reads those back.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

SHARDS = 3
FLOATS: dict[str, Any] = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
# The stored and the wanted type, then the dimension, the rank, the ranks and a shard's most bytes.
SPLITS = [
    ("F32", "F32", 1, 2, 3, 1 << 40),
    ("F32", "F16", 0, 1, 2, 5_000_000),
    ("F32", "BF16", 1, 3, 4, 1 << 40),
    ("F16", "F32", 1, 0, 8, 1_000_000),
    ("F16", "BF16", 0, 5, 6, 1 << 40),
    ("BF16", "F16", 1, 1, 4, 2_000_000),
    ("BF16", "F32", 0, 0, 3, 20_000_000),
]


def reference(file: Path) -> dict[str, dict[str, Any]]:
    """Return what memlane should report for each tensor."""
    with safe_open(file, framework="numpy") as reader:
        names = reader.keys()
        return {
            name: {
                "name": name,
                "dtype": reader.get_slice(name).get_dtype(),
                "shape": reader.get_slice(name).get_shape(),
                "adler32": zlib.adler32(reader.get_tensor(name).tobytes()),
            }
            for name in names
        }


def write_shards(file: Path, folder: Path) -> Path:
    """Split the file with the reference writer, and return the index."""
    tensors = list(load_file(file).items())
    weight_map = {}
    for number in range(SHARDS):
        shard = f"model-{number + 1:05}-of-{SHARDS:05}.safetensors"
        part = dict(tensors[number::SHARDS])
        save_file(part, folder / shard, metadata={"format": "pt"})
        weight_map.update(dict.fromkeys(part, shard))
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": weight_map}, indent=2))
    return index


def write_as(file: Path, dtype: str, folder: Path) -> Path:
    """Save the model with its floats in another type."""
    tensors = {
        name: tensor.astype(FLOATS[dtype]) if tensor.dtype in FLOATS.values() else tensor
        for name, tensor in load_file(file).items()
    }
    save_file(tensors, folder / dtype)
    return folder / dtype


def read_saved(folder: Path, rank: int) -> dict[str, Any]:
    """Read what memlane has saved. The folder must hold that checkpoint and nothing else."""
    index = folder / "model.safetensors.index.json"
    tensors, weight_map = {}, {}
    for file in folder.glob("*.safetensors"):
        with safe_open(file, framework="numpy") as reader:
            if reader.metadata() != {"format": "pt", "rank": str(rank)}:
                sys.exit(f"{file} has the metadata {reader.metadata()}")
        part = load_file(file)
        tensors.update(part)
        weight_map.update(dict.fromkeys(part, file.name))
    total = sum(tensor.nbytes for tensor in tensors.values())
    files = {file.name for file in folder.iterdir()}
    if files != {"model.safetensors"} and (
        files != {index.name, *weight_map.values()}
        or json.loads(index.read_text())
        != {"metadata": {"total_size": total}, "weight_map": weight_map}
    ):
        sys.exit(f"{index} does not describe {sorted(files)}")
    return tensors


def check_splits(example: Path, device: str, sources: dict[str, Path], folder: Path) -> None:
    """Each save replaces the one before it."""
    for stored, wanted, dim, rank, ranks, shard_bytes in SPLITS:
        arguments = (sources[stored], folder, dim, rank, ranks, wanted, shard_bytes)
        environment = os.environ | {"MEMLANE_DEVICE": device}
        subprocess.check_output([example, *map(str, arguments)], env=environment)
        saved = read_saved(folder, rank)
        with safe_open(sources[stored], framework="numpy") as reader:
            names = reader.keys()
            for name in names:
                whole = reader.get_slice(name)
                shape = whole.get_shape()
                ranges = [slice(0, extent) for extent in shape]
                if dim < len(shape) and shape[dim] % ranks == 0:
                    each = shape[dim] // ranks
                    ranges[dim] = slice(rank * each, (rank + 1) * each)
                theirs, ours = whole[tuple(ranges)], saved.pop(name)
                if whole.get_dtype() in FLOATS:
                    theirs = theirs.astype(FLOATS[wanted])
                is_alike = (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
                if not is_alike or ours.tobytes() != theirs.tobytes():
                    sys.exit(f"{name} differs on {device}, with {arguments}")
        if saved:
            sys.exit(f"{sorted(saved)} were saved too")
    print(f"checkpoint: {len(SPLITS)} sliced, converted and saved models match on {device}")


def ask(*command: str | Path) -> Any:
    """Run a memlane command, and return its JSON."""
    return json.loads(subprocess.check_output([*command, "--json"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("built", type=Path, help="the folder with the program and the examples")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    arguments = parser.parse_args()
    built = arguments.built.resolve()
    memlane, example = built / "memlane", built / "examples" / "split_checkpoint"

    file = Path(hf_hub_download(arguments.model, "model.safetensors"))
    expected = reference(file)
    whole = zlib.adler32(file.read_bytes())
    with tempfile.TemporaryDirectory() as scratch:
        index = write_shards(file, Path(scratch))
        sources = {dtype: write_as(file, dtype, Path(scratch)) for dtype in FLOATS}
        for device in (found["device"] for found in ask(memlane, "info")["devices"]):
            load = (memlane, "load", "--device", device)
            for path in (file, file.parent, index, index.parent):
                listed = ask(*load, path)["tensors"]
                wrong = [got for got in listed if got != expected.get(got["name"])]
                if wrong or sorted(got["name"] for got in listed) != sorted(expected):
                    sys.exit(f"{path} on {device}: {len(listed)} tensors; {wrong=}")
            if ask(*load, "--raw", file)["adler32"] != whole:
                sys.exit(f"{file} on {device}: its Adler-32 is not zlib's")
            print(f"checkpoint: {len(expected)} tensors match on {device}")
            with tempfile.TemporaryDirectory() as saved:
                check_splits(example, device, sources, Path(saved))


if __name__ == "__main__":
    main()
