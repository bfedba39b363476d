import sys
from pathlib import Path

# `python -m` puts the working directory first, where a user's `common.py` would hide ours.
if not sys.flags.safe_path and Path(sys.path[0]) != Path(__file__).parents[1]:
    del sys.path[0]

from cluster.cli import main

main()
