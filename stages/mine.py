"""Find the analogical clusters among the phrases."""

import sys

from promptrig.stages.launch import launch

if __name__ == "__main__":
    launch("mine", sys.argv[1:])
