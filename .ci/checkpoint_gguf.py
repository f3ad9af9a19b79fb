"""Compare memlane with the `gguf` package, on files that llama.cpp has made.

The first layers of a published model are written as GGUF, with its tokenizer. llama.cpp turns that
into F16 and Q4_K_M, and splits the latter. A further file has a tensor of every type, with the
block sizes that ggml's own library gives.
"""

import argparse
import ctypes
import json
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS = 4

Listing = dict[str, dict[str, Any]]


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(path: Path) -> None:
    """Write the model as BF16. conda-forge's llama.cpp comes without its conversion script."""
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
    tokenizer = json.loads(Path(hf_hub_download(MODEL, "tokenizer.json")).read_bytes())["model"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(LAYERS)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(sorted(tokenizer["vocab"], key=tokenizer["vocab"].get))
    writer.add_token_types([gguf.TokenType.NORMAL] * len(tokenizer["vocab"]))
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["merges"]])
    writer.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, LAYERS)
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), framework="numpy") as reader:
        stored = reader.keys()
        for theirs in stored:
            if ours := names.get_name(theirs, try_suffixes=[".weight"]):
                tensor = reader.get_tensor(theirs).astype(ml_dtypes.bfloat16)
                if tensor.ndim == 1:
                    writer.add_tensor(ours, tensor.astype(np.float32))
                else:
                    bf16 = gguf.GGMLQuantizationType.BF16
                    writer.add_tensor(ours, tensor.view(np.int16), raw_dtype=bf16)
    finish(writer)


def describe(name: str, dtype: str, shape: list[int], data: bytes) -> Listing:
    return {name: {"name": name, "dtype": dtype, "shape": shape, "adler32": zlib.adler32(data)}}


def write_every_type(path: Path, llama: Path) -> Listing:
    """Return what memlane should report. The package's own size for Q8_1 is not ggml's."""
    ggml = ctypes.CDLL(str(llama / "lib" / "libggml-base.so"))
    writer, random = gguf.GGUFWriter(path, "none"), np.random.default_rng(1)
    expected: Listing = {}
    for kind in gguf.GGMLQuantizationType:
        shape = [3, 2 * ggml.ggml_blck_size(kind.value)]
        data = random.bytes(6 * ggml.ggml_type_size(kind.value))
        writer.add_tensor(kind.name, np.frombuffer(data, np.int8), shape, kind)
        expected |= describe(kind.name, kind.name, shape, data)
    finish(writer)
    return expected


def reference(parts: list[Path]) -> tuple[Listing, dict[str, Any]]:
    """Return the tensors of all the parts, and the metadata of the first, as the package reads."""
    readers = [gguf.GGUFReader(part) for part in parts]
    tensors: Listing = {}
    for tensor in (tensor for reader in readers for tensor in reader.tensors):
        shape = tensor.shape.tolist()[::-1]
        tensors |= describe(tensor.name, tensor.tensor_type.name, shape, tensor.data.tobytes())
    metadata = {}
    for key, field in readers[0].fields.items():
        # The package lists the header's version and counts among the entries.
        if not key.startswith("GGUF."):
            metadata[key] = field.contents()
            for kind in reversed(field.types):
                metadata[key] = {kind.name: metadata[key]}
    return tensors, metadata


def run(*command: str | Path) -> bytes:
    """Return a program's output. Its log is shown only if it fails."""
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{command} failed:\n{done.stderr.decode(errors='replace')}")
    return done.stdout


def compare(what: str, found: dict[str, Any], expected: dict[str, Any]) -> None:
    if wrong := sorted(key for key in found | expected if found.get(key) != expected.get(key)):
        sys.exit(f"{what}: these differ from the reference: {wrong}")


def check_tensors(built: Path, path: Path, expected: Listing) -> None:
    memlane = built / "memlane"
    for device in (it["device"] for it in json.loads(run(memlane, "info", "--json"))["devices"]):
        report = json.loads(run(memlane, "load", "--json", "--tensors", "--device", device, path))
        compare(f"{path.name} on {device}", {it["name"]: it for it in report["tensors"]}, expected)
        kinds = " ".join(sorted({tensor["dtype"] for tensor in expected.values()}))
        print(f"gguf: {len(expected)} tensors of {path.name} match on {device}: {kinds}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("built", type=Path, help="the folder with the program and the examples")
    built = parser.parse_args().built.resolve()
    quantize = shutil.which("llama-quantize") or sys.exit("llama-quantize is not on the PATH")

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        source, f16, q4, every = (folder / f"{n}.gguf" for n in ("BF16", "F16", "Q4_K_M", "every"))
        check_tensors(built, every, write_every_type(every, Path(quantize).resolve().parents[1]))

        convert(source)
        for target in (f16, q4):
            run(quantize, source, target, target.stem, "2")
        run("llama-gguf-split", "--split-max-tensors", "16", q4, folder / "split")
        for parts in ([f16], [q4], sorted(folder.glob("split-*.gguf"))):
            tensors, metadata = reference(parts)
            check_tensors(built, parts[-1], tensors)
            found = json.loads(run(built / "examples" / "gguf_metadata", parts[-1]))
            compare(f"the metadata of {parts[0].name}", found, metadata)
            print(f"gguf: {len(metadata)} metadata entries of {parts[0].name} match")


if __name__ == "__main__":
    main()
