# docs/settings.md explains every key. `dvc exp run -S` edits this file, and keeps a comment only
# if it has a line of its own, and does not follow a list.

# demo (minutes; shows the machinery), small (hours on a CPU), day (on a GPU) or paper (weeks).
profile: demo
# Each seed is a run of its own. data_seed fixes the splits, so that all share one test set.
seeds: [0]
data_seed: 0
# null downloads the data (the demo has its own). A folder is read instead: see docs/data.md.
data_dir: null

# The learning rates that a search starts with. 0 is no search, and null is the profile's number.
search:
  trials: null
  # space has other settings to search, such as {prompt_length: [10, 50]}, and overrides the same
  # for one task and method: {qrecc: {lora: {learning_rate: {low: 0.0001, high: 0.01}}}}.
  # share is the share of the data that trials use. null is the profile's share.
  space: {}
  overrides: {}
  share: null
# The claims that this study is about, declared before it runs (null is all), and the smallest
# effect that matters, in points (null is 1).
claims: null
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

# methods are the rows of Tables 2 and 3, which lora and spc_lora can join. extra_seeds has more
# seeds for some tasks and methods alone. transfer_methods are the rows of Tables 4 and 6, and
# shots the target examples that a transfer sees. 0 is zero-shot.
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
extra_seeds:
  tasks: [qrecc]
  methods: [prompt_vocab, spc_prompt_vocab]
  seeds: []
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
own_methods: [finetune, lora, spc_lora, prompt_vocab, spc_prompt_vocab]
own_tasks: {}
variants: {}
own_claims: {}

# null keeps the main runs' weights, and true all. false drops large ones that nothing reads.
keep_weights: null
# Let the day and paper profiles start without a GPU.
allow_cpu: false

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
