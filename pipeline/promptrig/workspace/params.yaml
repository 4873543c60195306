# `dvc exp run -S` edits this file, and keeps a comment only if it has a line of its own, and does
# not follow a list.

# Results go to results/own.
profile: own
# Each seed is a run of its own, and advice to ship needs three. data_seed fixes the splits, so
# that all share one test set.
seeds: [0]
data_seed: 0

# The learning rates that each method's search starts with, on validation data. 0 is no search.
search:
  trials: 0
  # space has other settings to search, such as {prompt_length: [10, 50]}, and overrides the same
  # for one task and method: {my_task: {lora: {learning_rate: {low: 0.0001, high: 0.01}}}}.
  # share is the share of the data that trials use. null is all.
  space: {}
  overrides: {}
  share: null
# The claims that this study is about, declared before it runs (null is all), and the smallest
# effect that matters, in points.
claims: null
margin: 1

own_tasks: {}

# Further names for own_methods: {lora_r32: {method: lora, lora_rank: 32}},
# {ia3: {method: peft, peft: {peft_type: IA3}}}, or another system's {api: {predictions: api.csv}}.
variants: {}
# Such as {larger_wins: {task: my_task, better: lora_r32, than: lora}}, or no_worse for better.
own_claims: {}

# Other methods are tfidf, few_shot, prefix_dec_vocab, spc_prefix_dec_vocab, spc_finetune and more.
# shots are the examples in few_shot's context, and those that a transfer between domains sees.
own_methods: [finetune, lora, spc_lora, prompt_vocab, spc_prompt_vocab]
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

# The GPUs that share each run's batches. null is one.
devices_per_run: null

mlflow:
  # Whether a remote server gets your inputs, references and predictions, besides the scores.
  log_texts: false

# For `promptrig run --slurm`. Nothing here retrains a run.
slurm:
  partition: null
  account: null
  time_minutes: 1440
  use_gpus: true
  # For each of a run's devices.
  cpus: 4
  memory_gb: 32
  max_jobs: 32
  # Shell lines that a job runs first, such as [module load cuda], and more options of sbatch,
  # such as {qos: long, constraint: a100}.
  setup: []
  options: {}
