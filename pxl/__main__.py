"""`python -m pxl` is the `pxl` command."""

from pxl.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
