"""Compare `memlane load` with the reference safetensors reader, on a published model.

The model is loaded as a file, as the download cache's folder of links, and as shards with an
index, on each device that `memlane info` lists.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

SHARDS = 3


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


def ask(*command: str | Path) -> Any:
    """Run a memlane command, and return its JSON."""
    return json.loads(subprocess.check_output([*command, "--json"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("memlane", type=Path, help="the program to test")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    arguments = parser.parse_args()
    memlane = arguments.memlane.resolve()

    file = Path(hf_hub_download(arguments.model, "model.safetensors"))
    expected = reference(file)
    whole = zlib.adler32(file.read_bytes())
    with tempfile.TemporaryDirectory() as scratch:
        index = write_shards(file, Path(scratch))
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


if __name__ == "__main__":
    main()
