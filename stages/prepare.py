"""Prepare one data set."""

import sys

from promptrig.stages.launch import launch

if __name__ == "__main__":
    launch("prepare", sys.argv[1:])
