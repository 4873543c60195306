"""Draw the analogies' training, validation and test sets."""

import sys

from promptrig.stages.launch import launch

if __name__ == "__main__":
    launch("split", sys.argv[1:])
