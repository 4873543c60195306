"""`python -m promptrig`, the same as the command."""

from promptrig.cli.main import main

if __name__ == "__main__":
    main()
