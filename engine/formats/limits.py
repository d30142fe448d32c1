"""Upper limits on what a model file may ask for. Each is far above what real models need."""

OLDEST_OPSET = 7
#: Graphs inside graphs. Protobuf's own limit on nested messages allows no more.
MAX_NESTING = 30
#: Local functions and graphs inside each other.
MAX_CALL_DEPTH = 100
#: Nodes, counting a function's once for each call.
MAX_NODES = 2_000_000
#: Bytes of one protobuf message. A larger model keeps its weights in a second file.
MAX_MESSAGE = 2**31 - 1
#: Bytes of a sparse or derived constant, once it is computed.
MAX_DENSE = 2**32
#: Constants that are derived from each other.
MAX_DERIVATION_DEPTH = 32
#: Expressions and blocks of IR text inside each other. A chain of lets is no nesting, and nor is one of continuations.
MAX_TEXT_NESTING = 1000
#: Elements that `random`, `zeros` and `ones` make in one IR text.
MAX_GENERATED = 1 << 27
