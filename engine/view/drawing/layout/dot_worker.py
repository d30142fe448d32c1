"""The layout process: a line of JSON holding DOT source comes in, and a line holding Graphviz's JSON goes out.

It runs as a script and imports nothing of passlens, so it starts quickly and never shares a process with Qt.
"""

import json
import signal
import sys


def serve() -> None:
    import pygraphviz

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when its input does
    for line in sys.stdin:
        graph = pygraphviz.AGraph(string=json.loads(line))
        print(json.dumps(json.loads(graph.draw(format="json0", prog="dot"))), flush=True)
        graph.close()


if __name__ == "__main__":
    serve()
