"""Take the phrases out of a corpus."""

import sys

from promptrig.stages.launch import launch

if __name__ == "__main__":
    launch("parse", sys.argv[1:])
