# The papers' backbones, lengths and decoding, on samples that one 80 GB GPU gets through in a day.
# `python benchmarks/paper_cost.py day` estimates its hours.
seeds: [0, 1, 2]
prompt_lengths: [1, 10, 50, 100, 200]
search: {trials: 3, share: 0.5}
data:
  qrecc: {train_rows: 16000, validation_rows: 500, test_rows: 4000}
  xsum: {train_rows: 8000, validation_rows: 500, test_rows: 2000}
  domains: {train_rows: 2000, validation_rows: 400, test_rows: 500}
  qqp: {train_rows: 8000, validation_rows: 500, test_rows: 4000}
  analogy: {train_rows: 64000, validation_rows: 500, test_rows: 1000, sentence_rows: 1000}
runs:
  spc:
    all:
      backbone: facebook/bart-large
      max_source_length: 1024
      max_target_length: 62
      prompt_length: 200
      prompt_position: decoder
      lora_rank: 8
      batch_size: 16
      epochs: 3
      patience: 1
      validations_per_epoch: 2
      min_validation_rows: 400
      learning_rate: 1.0e-4
      scheduler: linear
      warmup: 0.1
      num_beams: 4
      backbone_dropout: true
      transfer_steps: 20
    any_finetune: {learning_rate: 3.0e-5}
    any_prefix: {learning_rate: 3.0e-4}
    any_prompt: {learning_rate: 1.0e-2, transfer_learning_rate: 1.0e-3}
  xsum:
    all: &summaries {num_beams: 6, min_new_tokens: 11}
  domains:
    all: *summaries
  paraphrase:
    all:
      backbone: google/t5-small-lm-adapt
      metric: f1
      max_source_length: 256
      max_target_length: 3
      max_new_tokens: 1
      prompt_length: 120
      prompt_position: encoder
      num_beams: 1
      # Lester et al.'s rate. Those of the SPC paper's Table 8 hardly move a T5 prompt in a day.
      learning_rate: 0.3
      transfer_learning_rate: 0.03
      spc_learning_rate: 1.0e-2
  qqp_large:
    all: {backbone: google/t5-xl-lm-adapt}
  mrpc:
    all: {epochs: 6, patience: 2}
  mrpc_large:
    all: {backbone: google/t5-xl-lm-adapt}
  analogy:
    all:
      backbone: facebook/bart-base
      metric: accuracy
      max_source_length: 256
      max_target_length: 128
      max_new_tokens: 64
      batch_size: 64
      epochs: 3
      patience: 1
      validations_per_epoch: 2
      learning_rate: 1.0e-4
      scheduler: none
      backbone_dropout: true
    any_causal: {backbone: distilbert/distilgpt2}
