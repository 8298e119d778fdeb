"""`python -m bqlsim` is the `bqlsim` command."""

from bqlsim.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
