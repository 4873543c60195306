"""Train and test one run, or several short ones."""

import sys

from promptrig.stages.launch import launch

if __name__ == "__main__":
    launch("train", sys.argv[1:])
