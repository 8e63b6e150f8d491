"""Runs a cvrunner command on the pretend GPU: python -m tests.pretend_gpu cv --data DATA --executor inline

It ends by saying how many operations ran there, because a command that ignored the GPU would succeed too.
"""

import runpy
import sys

from tests.pretend_gpu import install


def main():
    install()

    from tests.pretend_gpu.tensors import gpu

    try:
        runpy.run_module("cvrunner", run_name="__main__")
    finally:
        print(f"The pretend GPU ran {gpu.operations:,} operations.", file=sys.stderr)


if __name__ == "__main__":
    main()
