"""Prepare one data set."""

import sys

from promptrig.steps.launch import launch

if __name__ == "__main__":
    launch("prepare", sys.argv[1:])
