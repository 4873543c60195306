"""Have a task's finished runs predict its further test sets."""

import sys

from promptrig.stages.launch import launch

if __name__ == "__main__":
    launch("predict", sys.argv[1:])
