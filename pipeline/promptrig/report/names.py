"""How tables name methods, tasks and metrics."""

from promptrig.config.catalogue import SPC, twin

METRICS = {"rouge2": "ROUGE-2", "rougeL": "ROUGE-L", "f1": "F1", "accuracy": "Accuracy"}
ROUGE = ("rouge2", "rougeL")
TASKS = {"qrecc": "QReCC", "xsum": "XSum", "qqp": "QQP", "mrpc": "MRPC"}
# Each task's trivial answer: its row's key and name.
BASELINES = {
    "qrecc": ("copy_question", "Copy the question"),
    "xsum": ("first_sentence", "First sentence"),
}
FAMILIES = {"lora": "LoRA", "untuned": "Untuned backbone"}


def method_name(method: str) -> str:
    family, *options = twin(method).split("_")
    name = FAMILIES.get(family, family.capitalize()) + (f" ({', '.join(options)})" * bool(options))
    return f"SPC+{name}" if method.startswith(SPC) else name


def task_name(task: str) -> str:
    return TASKS.get(task, task.capitalize())
