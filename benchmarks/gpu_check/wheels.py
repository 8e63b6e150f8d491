"""Downloads the wheels that the check carries to a machine without a network: make gpu-wheels"""

import argparse
import subprocess
import sys
from pathlib import Path

REQUIREMENTS = Path(__file__).with_name("wheels.txt")
# These depend only on what the image has, such as torch. SimpleITK is too large to carry, and uses no GPU.
WITHOUT_DEPENDENCIES = ["monai"]
MOST_MEGABYTES = 50
PLATFORMS = "manylinux_2_17_x86_64", "manylinux_2_28_x86_64"


def download(folder: Path, python_version: str) -> None:
    # pip refuses to install two versions of one package, so those of an earlier download must go.
    for wheel in folder.glob("*.whl"):
        wheel.unlink()
    target = [f"--python-version={python_version}", *(f"--platform={name}" for name in PLATFORMS)]
    command = [sys.executable, "-m", "pip", "download", *target, "--quiet", "--only-binary=:all:", f"--dest={folder}"]
    subprocess.run([*command, "--requirement", REQUIREMENTS], check=True)
    subprocess.run([*command, "--no-deps", *WITHOUT_DEPENDENCIES], check=True)


def check_size(folder: Path) -> None:
    """Prints the size of the wheels, and exits with an error if they are too large to carry."""
    sizes = {wheel.name: wheel.stat().st_size / 1e6 for wheel in folder.glob("*.whl")}
    total = f"The {len(sizes)} wheels in {folder} take {sum(sizes.values()):.1f} MB"
    if sum(sizes.values()) >= MOST_MEGABYTES:
        largest = max(sizes, key=sizes.__getitem__)
        sys.exit(
            f"{total}, and must stay under {MOST_MEGABYTES}. The largest is {largest}, at {sizes[largest]:.1f} MB."
        )
    print(f"{total}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("python_version", help="that of the machine with the GPU, such as 3.12")
    arguments = parser.parse_args()
    download(arguments.folder, arguments.python_version)
    check_size(arguments.folder)


if __name__ == "__main__":
    main()
