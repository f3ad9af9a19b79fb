"""Times torch_memory_saver for memlane-bench, one pause or resume for each request.

The arguments are a CUDA device's number, a file of sample bytes, the number of tensors, the bytes
in each, and how far apart they start in the sample. It prints one line once it has made them. A
request is a line with "pause", "resume" or "resume and keep", and then "check" or "time". The answer
is a line of JSON: `wall` and `cpu` in seconds, or `error`.
"""

import importlib
import json
import os
import sys
import time
from typing import Any


class Model:
    def __init__(self, device: int, path: str, count: int, each: int, step: int) -> None:
        self.torch: Any = importlib.import_module("torch")
        self.saver: Any = importlib.import_module("torch_memory_saver").torch_memory_saver
        self.saver.hook_mode = "torch"
        self.torch.cuda.set_device(device)
        size = os.path.getsize(path)
        sample = self.torch.from_file(path, size=size, dtype=self.torch.uint8).cuda()
        repeated = sample.repeat(each // size + 2)
        self.expected = [repeated[index * step % size :][:each] for index in range(count)]
        with self.saver.region(enable_cpu_backup=True):
            self.tensors = [tensor.clone() for tensor in self.expected]
        self.torch.cuda.synchronize()

    def measure(self, action: str, checks: bool) -> dict[str, float]:
        if action != "pause":
            self.saver.retain_cpu_backup = action == "resume and keep"
        cpu, start = time.process_time(), time.perf_counter()
        if action == "pause":
            self.saver.pause()
        else:
            self.saver.resume()
        self.torch.cuda.synchronize()
        answer = {"wall": time.perf_counter() - start, "cpu": time.process_time() - cpu}
        checks = checks and action != "pause"
        if checks and not all(map(self.torch.equal, self.tensors, self.expected)):
            raise ValueError("a tensor has the wrong bytes")
        return answer


def describe(error: Exception) -> dict[str, str]:
    return {"error": f"{type(error).__name__}: {error}"[:200]}


def main() -> None:
    # Whatever a library prints must not pass for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    model: Model | Exception
    try:
        model = Model(int(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:]))
    except Exception as error:  # noqa: BLE001 - whatever it is, the table shows it
        model = error
    print("ready", file=answers, flush=True)
    for line in sys.stdin:
        action, _, checks = line.strip().rpartition(" ")
        answer: dict[str, Any]
        try:
            if isinstance(model, Exception):
                raise model
            answer = model.measure(action, checks == "check")
        except Exception as error:  # noqa: BLE001 - as above
            answer = describe(error)
        print(json.dumps(answer), file=answers, flush=True)
    # Unpinning the backup block by block would take seconds.
    os._exit(0)


if __name__ == "__main__":
    main()
