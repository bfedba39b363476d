"""The `selfplay` command's entry point, which is also `python -m selfplay`."""

import sys
from pathlib import Path

from selfplay_common.errors import InputError
from selfplay_common.packages import ROOT, check_packages


def main() -> None:
    try:
        check_packages()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    from selfplay.cli.main import main

    main()


if __name__ == "__main__":
    # `python -m` puts the working directory first, where a user's `gate.py` would hide ours.
    if not sys.flags.safe_path and Path(sys.path[0]) != ROOT:
        del sys.path[0]
    main()
