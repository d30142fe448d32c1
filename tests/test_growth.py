"""Work is counted in function calls, which unlike seconds are the same on every run."""

import cProfile

import pytest

from passlens import engine
from passlens.engine.formats.text import parse


def calls(work):
    with cProfile.Profile() as profile:
        work()
    return sum(entry.callcount for entry in profile.getstats())


def assert_linear(work_of_size, size=140):
    """The default size is just past that from which a node counts as wide."""
    work_of_size(4)()  # imports and caches
    assert calls(work_of_size(3 * size)) < 3.3 * calls(work_of_size(size))


def main(*lines):
    return "fn main(%x: f32[1, 4]) {\n" + "\n".join(lines) + "\n}"


def listed(form, count):
    return ", ".join(form.format(k=k, next=k + 1) for k in range(count))


def forwarded_into_a_concat(n):
    return main(f"Concat({listed('Identity(Mul(%x, {k}.5))', n)}, axis=0)")


def parts_cut_from_a_concat(n):
    cuts = listed("Sin(Slice(%all, [{k}], [{next}], [0]))", n)
    return main(f"%all = Concat({listed('Mul(%x, {k}.5)', n)}, axis=0)", f"Sum({cuts})")


def concats_of_concats(n):
    return main("%c0 = Sin(%x)", *(f"%c{k + 1} = Concat(%c{k}, Mul(%x, {k}.5), axis=0)" for k in range(n)), f"%c{n}")


def many_results(n):
    return main(f"({listed('Mul(%x, {k}.5)', n)})")


def scaled_products(n):
    layers = (f"%y{k + 1} = Sin(Mul(MatMul(%y{k}, random f32[4, 4]), 0.5))" for k in range(n))
    return main("%y0 = Sin(%x)", *layers, f"%y{n}")


def chained_functions(n):
    links = (f"fn f{k}(%x: f32[1, 4]) -> f32[1, 4] {{ @f{k + 1}(Sin(%x)) }}" for k in range(n))
    return "\n".join([*links, f"fn f{n}(%x: f32[1, 4]) {{ Cos(%x) }}", main("@f0(%x)")])


@pytest.mark.parametrize(
    ("program", "pipeline"),
    [
        (forwarded_into_a_concat, "default"),
        (parts_cut_from_a_concat, "default"),
        (concats_of_concats, "default"),
        (many_results, "ManifestAlloc,ManifestLifetimes"),
        (chained_functions, "PartialEval"),
    ],
)
def test_a_pipeline_works_in_proportion_to_the_graph(program, pipeline):
    def work(size):
        module = parse(program(size))
        return lambda: engine.run(module, pipeline)

    assert_linear(work)


@pytest.mark.parametrize("program", [scaled_products, parts_cut_from_a_concat])
def test_the_search_for_a_culprit_works_in_proportion_to_the_run(program):
    assert_linear(lambda size: engine.run(parse(program(size))).culprit)


def test_reading_every_step_works_in_proportion_to_the_run():
    def work(size):
        run = engine.run(parse(scaled_products(size)))
        return lambda: [str(step.diff) for step in run]

    assert_linear(work, 50)


def test_a_concat_of_many_named_sizes_is_typed_in_linear_work():
    def reading(n):
        text = f"fn main({listed('%x{k}: f32[n{k}]', n)}) {{ Concat({listed('%x{k}', n)}, axis=0) }}"
        return lambda: parse(text)

    assert_linear(reading)
