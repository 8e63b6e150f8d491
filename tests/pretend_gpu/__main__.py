"""Runs a cvrunner command on the pretend GPU: python -m tests.pretend_gpu cv --data DATA --executor inline

It ends by saying how many operations ran there, because a command that ignored the GPU would succeed too.
"""

import sys

from tests.pretend_gpu import install


def main():
    install()

    from cvrunner.cli import app
    from tests.pretend_gpu.tensors import gpu

    try:
        app(prog_name="cvrunner")  # The usual entry point forks, which is unsafe once torch has started threads.
    finally:
        print(f"The pretend GPU ran {gpu.operations:,} operations.", file=sys.stderr)


if __name__ == "__main__":
    main()
