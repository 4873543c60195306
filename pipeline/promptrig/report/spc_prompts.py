"""Table 1: the paper's four prompts in words, and what the untuned backbone makes of them."""

from promptrig.config.run_specs import RunSpec
from promptrig.network.hardware import choose_hardware
from promptrig.report.inputs import Inputs
from promptrig.report.table import Cell, Table
from promptrig.runs.assembly import assemble

# From Table 1 of Zhao, Gupta, Chung and Huang: the task, the prompt, its inputs and the output.
EXAMPLES = {
    "query_rewrite": (
        "Contextual query rewrite",
        "{} In other words,",
        [
            "User: Show me the latest movie by Tom Hanks. Agent: Here is Finch by Tom Hanks. "
            "User: Who directed it?"
        ],
        "Who directed Finch?",
    ),
    "summarization": ("Summarisation", "{} TL;DR:", ["Las Vegas police ..."], "The victim ..."),
    "dialogue_state": (
        "Dialogue state tracking",
        "{} What is ${{restaurant.food}}?",
        ["I am looking for a gastropub."],
        "gastropub",
    ),
    "paraphrase": (
        "Paraphrase detection",
        "Sentence 1 {} and sentence 2 {} are",
        ["Useless math.", "Algebraic topology."],
        "equivalent",
    ),
}


def build(inputs: Inputs) -> Table:
    spec = RunSpec.model_validate(inputs.options["spec"])
    assembly = assemble(spec)
    assembly.model.put_on(choose_hardware(spec.precision))
    prompted = [prompt.format(*texts) for _, prompt, texts, _ in EXAMPLES.values()]
    outputs = assembly.generate(prompted, spec)
    table, rows = Table(inputs.target, "Table 1: prompting examples"), []
    for key, text, output in zip(EXAMPLES, prompted, outputs, strict=True):
        table.cells |= {(key, "prompted_input"): Cell(text), (key, "output"): Cell(output)}
        rows.append([EXAMPLES[key][0], text, output, EXAMPLES[key][3]])
    table.add_prose(["Task", "Prompted input", "Output", "paper"], rows)
    table.notes.append(
        f"Backbone: {spec.backbone}, untuned, with {spec.num_beams} beams and at most "
        f"{spec.max_new_tokens} tokens. The inputs are the paper's, which prints only the start "
        "of its article. Its outputs show what is wanted."
    )
    return table
