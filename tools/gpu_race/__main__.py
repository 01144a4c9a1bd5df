"""`python tools/gpu_race`, which needs nothing of Tensmith to be installed."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    import checkout

    with checkout.activated():
        from gpu_race.command import main

        main()
