"""Search one method's settings on validation data."""

import sys

from promptrig.stages.launch import launch

if __name__ == "__main__":
    launch("search", sys.argv[1:])
