# Keep comments on lines of their own: `dvc exp run -S` edits this file.

# Results go to results/own.
profile: own
# Each seed is a run of its own. Use three before you trust a small difference.
seeds: [0]
# Fixes the splits, so that all seeds share one test set.
data_seed: 0

own_tasks: {}

# Also prefix_dec_vocab, spc_prefix_dec_vocab, spc_finetune and more.
own_methods: [finetune, lora, spc_lora, prompt_vocab, spc_prompt_vocab]
# For a task with a domain column: the examples that a transfer sees. 0 is zero-shot.
shots: 16

# null means the default for each method.
prompt_length: null
prompt_position: null
learning_rate: null
scheduler: null
warmup: null
batch_size: null
epochs: null
num_beams: null

# The same keys and more, for one task and method: {my_task: {lora: {learning_rate: 0.0003}}}
overrides: {}
