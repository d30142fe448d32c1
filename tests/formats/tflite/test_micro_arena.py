import json
import re

import numpy as np
import pytest

from passlens import engine
from passlens.engine.formats.tflite.writing.micro import micro_arena, outline

runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")

CONV = 'layout="NHWC", weight_layout="OHWI"'
MODEL = f"""fn main(%x: f32[1, 12, 12, 3]) {{
  %a = Conv(%x, random f32[2, 1, 1, 3], random f32[2], {CONV})
  %b = Conv(%a, random f32[2, 1, 1, 2], random f32[2], {CONV})
  %c = Tanh(Conv(%b, random f32[4, 1, 1, 2], random f32[4], {CONV}))
  %top = Sigmoid(Slice(%c, [0], [6], [1]))
  %all = Concat(%top, Neg(Slice(%c, [6], [12], [1])), axis=1)
  (ReduceMean(Reshape(%all, [1, 144, 4]), [1]), %top)
}}"""


def in_micro(path, capfd):
    """The head of the arena, and the outputs."""
    micro = runtime.Interpreter.from_file(str(path), arena_size=1 << 20)
    micro.set_input(np.random.default_rng(0).random((1, 12, 12, 3), np.float32), 0)
    micro.invoke()
    micro.print_allocations()
    return int(re.search(r"head (\d+)", capfd.readouterr().err)[1]), [micro.get_output(i).tobytes() for i in (0, 1)]


def test_both_figures_are_micros_own_and_the_plan_changes_no_bit(tmp_path, capfd):
    plain, planned, again = (tmp_path / f"{name}.tflite" for name in ("plain", "planned", "again"))
    engine.save(engine.parse(MODEL), plain)
    engine.save(engine.run(plain, "PlanArena").result, planned)
    engine.save(engine.run(planned, "Expose(values=[a])").result, again)
    (default, wanted), (offline, outputs) = in_micro(plain, capfd), in_micro(planned, capfd)
    assert micro_arena(outline(plain)) == (default, None)
    assert micro_arena(outline(planned)).offline == offline < default
    assert outputs == wanted
    # The plan of a file does not outlive the graph that it was made for.
    assert in_micro(again, capfd) == (micro_arena(outline(again)).offline, wanted)


def test_micro_judges_the_plan_and_the_command_shows_it(passlens):
    engine.save(engine.parse(MODEL), "plain.tflite")
    done = passlens("run", "plain.tflite", "-p", "PlanArena", "--verify", "--judge", "tflite_micro", "-o", "out.tflite")
    assert done.exit_code == 0 and "TensorFlow Lite Micro" in done.stdout
    figures = json.loads(passlens("memory", "out.tflite", "--json").stdout)["tflite_micro"]
    assert figures["offline"] < figures["default"]
