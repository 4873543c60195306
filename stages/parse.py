"""Take the phrases out of a corpus."""

import sys

from promptrig.steps.launch import launch

if __name__ == "__main__":
    launch("parse", sys.argv[1:])
