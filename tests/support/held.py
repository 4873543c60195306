"""A real stage that waits in mid-training for a signal, which a tiny model would outrun."""

from support.checkout import shell

STEP = 3
# A warm worker imports the checkout's code and nothing of the tests, so the wait is put there.
WAIT = """

def _hold_once():
    import itertools, time
    from promptrig import stopping
    from promptrig.training.step import TrainStep

    update, steps = TrainStep.__call__, itertools.count(1)

    def held(self, *arguments):
        if next(steps) == {step} and Path({asked!r}).exists():
            Path({asked!r}).unlink()
            deadline = time.monotonic() + 60
            while not stopping.requested() and time.monotonic() < deadline:
                time.sleep(0.02)
            time.sleep({linger})
        return update(self, *arguments)

    TrainStep.__call__ = held


_hold_once()
"""


class Hold:
    """After `ask`, the checkout's next training waits in the `STEP`th step that it takes.

    That step goes on for `linger` seconds after the signal, as a large model's does.
    """

    def __init__(self, checkout, linger=0):
        # Where neither git nor DVC sees it, and an experiment's copy finds it.
        self._asked = checkout / ".git/hold"
        with (checkout / "pipeline/promptrig/stages/train.py").open("a") as source:
            source.write(WAIT.format(step=STEP, asked=str(self._asked), linger=linger))
        shell(checkout, "git commit -qm hold pipeline")

    def ask(self):
        self._asked.touch()

    def reached(self):
        return not self._asked.exists()
