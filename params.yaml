# docs/settings.md explains every key. Keep comments on lines of their own: `-S` edits this file.

# demo (minutes; shows the machinery), small (hours on a CPU) or paper (weeks on GPUs).
profile: demo
# Each seed is a run of its own.
seeds: [0]
# Fixes splits and subsamples, so that all seeds share one test set.
data_seed: 0
# null downloads the data (the demo has its own). A folder is read instead: see docs/data.md.
data_dir: null

# Trials for each method on validation data. 0 is no search, and null is 5 under paper, else 0.
search:
  trials: null
  # Other settings to search: {prompt_length: [10, 50], warmup: {low: 0, high: 0.2}}
  space: {}
  # The same for one task and method: {qrecc: {lora: {learning_rate: {low: 0.0001, high: 0.01}}}}
  overrides: {}
  # The share of the data that trials use. null is 0.1 under paper, else all.
  share: null
# The claims that this study is about, declared before it runs. null is all.
claims: null
# The smallest effect that matters, in points.
margin: null

# The SPC paper's Table 8. null means the profile's value for each task and method.
prompt_length: null
prompt_position: null
learning_rate: null
scheduler: null
warmup: null
batch_size: null
epochs: null
num_beams: null

# The same keys and more, for one task and method: {qrecc: {prompt_vocab: {learning_rate: 0.03}}}
overrides: {}
# The sizes of a data set's splits: {qrecc: {train_rows: 5000}}
data_overrides: {}

# The rows of Tables 2 and 3. lora and spc_lora can join them.
methods:
- finetune
- prefix_both_rand
- prefix_both_vocab
- prefix_dec_rand
- prefix_dec_vocab
- prompt_rand
- prompt_vocab
- spc_finetune
- spc_prefix_dec_rand
- spc_prefix_dec_vocab
- spc_prompt_rand
- spc_prompt_vocab
# More seeds for these tasks and methods alone.
extra_seeds:
  tasks: [qrecc]
  methods: [prompt_vocab, spc_prompt_vocab]
  seeds: []

# The rows of Tables 4 and 6, and the target examples that a transfer sees. 0 is zero-shot.
transfer_methods: [finetune, prefix_dec_vocab, spc_prompt_vocab]
shots: 16
# Table 4's articles: xsum, or bbc2004 from data_dir, which is not XSum.
domain_corpus: xsum

analogy:
  # benepar's model, by name or path. Trees in data_dir are used instead.
  parser: benepar_en3
  # Sentence analogies in four columns. null mines them from Tatoeba.
  sentences_file: null

# Your own tasks: see docs/own-data.md.
own_tasks: {}
own_methods: [finetune, lora, spc_lora, prompt_vocab, spc_prompt_vocab]

# Keep every run's weights, also large ones that nothing reads later.
keep_weights: false
# Let the paper profile start without a GPU.
allow_cpu: false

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
