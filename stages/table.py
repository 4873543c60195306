"""Build one table or figure."""

import sys

from promptrig.stages.launch import launch

if __name__ == "__main__":
    launch("table", sys.argv[1:])
