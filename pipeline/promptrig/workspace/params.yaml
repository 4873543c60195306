# Keep comments on lines of their own: `dvc exp run -S` edits this file.

# Results go to results/own.
profile: own
# Each seed is a run of its own. Use three before you trust a small difference.
seeds: [0]
# Fixes the splits, so that all seeds share one test set.
data_seed: 0

# Trials for each method on validation data. 0 is no search.
search:
  trials: 0
  # Other settings to search: {prompt_length: [10, 50], warmup: {low: 0, high: 0.2}}
  space: {}
  # The same for one task and method: {my_task: {lora: {learning_rate: {low: 0.0001, high: 0.01}}}}
  overrides: {}
  # The share of the data that trials use. null is all.
  share: null
# The claims that this study is about, declared before it runs. null is all.
claims: null
# The smallest effect that matters, in points.
margin: null

own_tasks: {}

# Others are few_shot, prefix_dec_vocab, spc_prefix_dec_vocab, spc_finetune and more.
own_methods: [finetune, lora, spc_lora, prompt_vocab, spc_prompt_vocab]
# The examples in few_shot's context, and those that a transfer between domains sees.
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
  # Shell lines that a job runs first: [module load cuda]
  setup: []
  # More options of sbatch: {qos: long, constraint: a100}
  options: {}
