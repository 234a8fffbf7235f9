"""Run the command line as ``python -m uqreg``."""

from uqreg.cli.main import main

if __name__ == "__main__":
    main()
