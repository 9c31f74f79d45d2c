"""`python -m ringway` runs the `ringway` command."""

from ringway_tools.cli import main

if __name__ == "__main__":
    main()
