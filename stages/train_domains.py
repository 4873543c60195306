"""Train on, or transfer between, the domains of a user's own task."""

import sys

from promptrig.stages.launch import launch

if __name__ == "__main__":
    launch("train_domains", sys.argv[1:])
