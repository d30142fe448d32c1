"""A small transformer, with the names that torch.onnx would give it or with none."""

from passlens.engine.formats.text import parse


def transformer(count, named=True, odd=None):
    """Each attention has an Identity and each MLP two, for passes to remove. `odd` gives some layers other settings."""
    lines = []

    def add(scope, call):
        name = f' <name="/net/{scope}/{call.partition("(")[0]}_{len(lines)}">' * named
        lines.append(f"%v{len(lines)} = {call}{name}")
        return f"%v{len(lines) - 1}"

    def linear(scope, x, rows=2, columns=2):
        weights = [[len(lines) + row - column / 2 for column in range(columns)] for row in range(rows)]
        return add(scope, f"MatMul({x}, f32{weights})")

    def layer(scope, x, activation="Relu", hidden=4):
        query, key, value = (linear(f"{scope}/attn/{part}", x) for part in ("q", "k", "v"))
        turned = add(f"{scope}/attn", f"Transpose({key}, perm=[1, 0])")
        scores = add(f"{scope}/attn", f"MatMul({query}, {turned})")
        for operator in ("Softmax", "Identity"):
            scores = add(f"{scope}/attn", f"{operator}({scores})")
        x = add(scope, f"Add({x}, {add(f'{scope}/attn', f'MatMul({scores}, {value})')})")
        inner = linear(f"{scope}/mlp/up", x, 2, hidden)
        for operator in ("Identity", activation, "Identity"):
            inner = add(f"{scope}/mlp", f"{operator}({inner})")
        return add(scope, f"Add({x}, {linear(f'{scope}/mlp/down', inner, hidden, 2)})")

    x = add("embed", "Gather(f32[[1, 2], [3, 4], [5, 6]], %ids)")
    for number in range(count):
        x = layer(f"layers.{number}", x, **(odd or {}).get(number, {}))
    return parse("fn main(%ids: i64[3]) {\n" + "\n".join(lines) + f"\n{x} }}")
