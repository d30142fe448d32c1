"""Damages files of each kind, and checks that passlens gives a result or a refusal.

    python benchmarks/fuzz_readers.py --seconds 130 --out faults/ [--more FOLDER] [onnx tflite circle ir plrun feeds]

The sound files are the passes' examples, and the small models under `--more`. Each kind gets `--seconds` of CPU.
A model that opens is also printed, optimised and written. The first file that shows each fault is kept.
"""

from __future__ import annotations

import argparse
import io
import json
import multiprocessing
import os
import random
import resource
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import numpy as np
from onnx import numpy_helper

from passlens import engine
from passlens.engine.errors import PassError
from support import damage

CHANGES = {
    ".onnx": (damage.flip_bytes, damage.change_fields, damage.change_fields),
    ".onnxtxt": (damage.change_tokens,),
    ".tflite": (damage.flip_bytes, damage.change_words),
    ".circle": (damage.flip_bytes, damage.change_words),
    ".ir": (damage.flip_bytes, *[damage.change_tokens] * 4),
    ".plrun": (damage.flip_bytes, *[damage.change_member] * 9),
    ".npz": (damage.flip_bytes, damage.change_member),
    ".npy": (damage.flip_bytes,),
    ".pb": (damage.flip_bytes,),
}
KINDS = {name: (f".{name}",) for name in ("tflite", "circle", "ir", "plrun")}
KINDS |= {"onnx": (*[".onnx"] * 4, ".onnxtxt"), "feeds": (".npz", ".npy", ".pb")}
LARGEST_FILE, MOST_MEMORY, MOST_SECONDS = 30_000, 6 << 30, 5
FED = "fn main(%x: f32[n, 2]) { Sin(%x) }"


class TooSlow(BaseException):
    """One file has taken `MOST_SECONDS` of CPU."""


def sound_file(draw: random.Random, ending: str, more: list[Path], folder: Path) -> bytes | None:
    if ending in KINDS["feeds"]:
        array = np.ones((draw.randrange(4), 2), draw.choice(["f4", "f4", "f8", ">f4", "i1", "?"]), draw.choice("CF"))  # type: ignore[call-overload]
        if ending == ".pb":
            return numpy_helper.from_array(array.astype(array.dtype.newbyteorder("=")), "x").SerializeToString()
        saved = io.BytesIO()
        np.save(saved, array) if ending == ".npy" else draw.choice([np.savez, np.savez_compressed])(saved, x=array)
        return saved.getvalue()
    model = draw.choice(more) if more and draw.random() < 0.6 else f"example:{draw.choice(engine.all_passes()).name}"
    if isinstance(model, Path) and model.suffix == ending:
        return model.read_bytes()
    with suppress(engine.PasslensError):
        path = folder / f"sound{ending}"
        engine.run(model).save(path) if ending == ".plrun" else engine.save(model, path)
        return path.read_bytes() if path.stat().st_size < 3 * LARGEST_FILE else None
    return None


def use(path: Path) -> None:
    if path.suffix in KINDS["feeds"]:
        engine.compute(path.with_name("fed.ir"), path)
        return
    engine.to_text(engine.load(path))
    ending = path.suffix if path.suffix in (".tflite", ".circle") else ".onnx"
    run = engine.run(path, target=None if path.suffix == ".plrun" else ending[1:])
    str(run.diff())
    engine.save(run.result, path.with_name(f"written{ending}"))


def outcome_of(path: Path) -> str:
    """`read`, `refused`, or else the signature of a fault."""
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        use(path)
    except (Exception, TooSlow) as error:
        cause: BaseException = error
        if isinstance(error, engine.PasslensError):
            # A run reports the crash of a pass as a PassError.
            if not isinstance(error, PassError) or isinstance(error.__cause__, engine.PasslensError | None):
                return "refused"
            cause = error.__cause__
        frames = [each for each in traceback.extract_tb(cause.__traceback__) if "engine" in Path(each.filename).parts]
        return f"{type(cause).__name__} in {Path(frames[-1].filename).name}, {frames[-1].name}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "read"


def work(kind: str, seed: int, seconds: float, more: list[Path], folder: Path) -> None:
    """Appends a line for each file, so that a crash loses nothing. The file that crashed stays as `current`."""

    def give_up(*_: Any) -> None:
        raise TooSlow

    signal.signal(signal.SIGPROF, give_up)
    resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))
    warnings.simplefilter("ignore")
    (folder / "fed.ir").write_text(FED, "utf-8")
    draw, seen = random.Random(seed), set[str]()
    with (folder / "outcomes.jsonl").open("a", 1, "utf-8") as log:
        while seconds > 0:
            ending = draw.choice(KINDS[kind])
            sound = sound_file(draw, ending, more, folder)
            for _ in range(40 if sound else 0):
                began, path = time.process_time(), folder / f"current{ending}"
                path.write_bytes(draw.choice(CHANGES[ending])(draw, sound))
                if (outcome := outcome_of(path)) not in ("read", "refused", *seen):
                    seen.add(outcome)
                    print(path.replace(folder / f"{seed}-{len(seen)}{ending}"), outcome, flush=True)
                seconds -= (spent := time.process_time() - began)
                print(json.dumps([outcome, spent]), file=log)


def tally(folder: Path) -> tuple[Counter[str], float]:
    rows = [json.loads(line) for line in (folder / "outcomes.jsonl").read_text("utf-8").splitlines()]
    return Counter(outcome for outcome, _ in rows), sum(spent for _, spent in rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--seconds", type=float, default=130)
    parser.add_argument("--out", type=Path, default=Path("build/faults"))
    parser.add_argument("--more", type=Path)
    arguments, is_faulty = parser.parse_args(), False
    found = sorted(arguments.more.rglob("*.*")) if arguments.more else []
    more = [path for path in found if path.suffix in (".onnx", ".tflite", ".circle")]
    more = [path for path in more if path.stat().st_size < LARGEST_FILE]
    for kind in arguments.kinds:
        (folder := arguments.out / kind).mkdir(parents=True, exist_ok=True)
        (folder / "outcomes.jsonl").touch()
        for _ in range(5):  # it goes on after a crash, and from where an earlier command stopped
            outcomes, spent = tally(folder)
            job = kind, outcomes.total(), arguments.seconds - spent, more, folder
            (worker := multiprocessing.Process(target=work, args=job, daemon=True)).start()
            worker.join()
            if not worker.exitcode:
                break
            last = max(folder.glob("current.*"), key=lambda path: path.stat().st_mtime_ns)
            print(last.replace(last.with_stem(f"crash-{outcomes.total()}")), f"ended with status {worker.exitcode}")
            is_faulty = True
        outcomes, spent = tally(folder)
        print(f"{kind}: {outcomes.total():,} files in {spent:.0f} s of CPU: {dict(outcomes.most_common())}", flush=True)
        is_faulty |= bool(outcomes.keys() - {"read", "refused"})
    return is_faulty


if __name__ == "__main__":
    sys.exit(main())
