"""The debugger. Start at `run.py`: a `Run` holds every rewrite, and its methods lead to the other folders.

Each folder imports only from those before it: comparing, recording, verifying, explaining, storing.
"""
