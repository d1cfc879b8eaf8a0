"""`python -m tensormill` is the `tensormill` command."""

from tensormill.cli import main

if __name__ == "__main__":
    main()
