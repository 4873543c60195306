# Real data, subsampled, on two CPU cores. docs/settings.md says how the learning rates were chosen.
prompt_lengths: [1, 5, 20, 50]
data:
  qrecc: {train_rows: 1600, validation_rows: 96, test_rows: 200, history_only: true}
  xsum: {train_rows: 800, validation_rows: 48, test_rows: 200}
  domains: {train_rows: 200, validation_rows: 16, test_rows: 50}
  qqp: {train_rows: 800, validation_rows: 96, test_rows: 200}
  mrpc: {train_rows: 800, validation_rows: 96, test_rows: 200}
  analogy: {train_rows: 3200, validation_rows: 96, test_rows: 200, sentence_rows: 200}
runs:
  spc:
    all:
      backbone: facebook/bart-base
      max_source_length: 128
      max_target_length: 48
      prompt_length: 20
      prompt_position: decoder
      lora_rank: 8
      batch_size: 8
      epochs: 1
      learning_rate: 1.0e-3
      scheduler: linear
      warmup: 0.05
      num_beams: 1
      validations_per_epoch: 2
      transfer_steps: 5
    any_finetune: {learning_rate: 5.0e-5}
    any_prefix: {learning_rate: 1.0e-3}
    any_prompt: {learning_rate: 1.0e-2, transfer_learning_rate: 1.0e-3}
  qrecc:
    all: {max_source_length: 64, max_target_length: 40}
  domains:
    all: {batch_size: 4, validations_per_epoch: 1}
  paraphrase:
    all:
      backbone: google/flan-t5-small
      metric: f1
      max_target_length: 3
      max_new_tokens: 1
      prompt_length: 10
      prompt_position: encoder
      learning_rate: 3.0
      transfer_learning_rate: 0.3
      spc_learning_rate: 1.0e-2
  qqp_large:
    all: {backbone: google/flan-t5-base}
  mrpc_large:
    all: {backbone: google/flan-t5-base}
  analogy:
    all:
      backbone: facebook/bart-base
      metric: accuracy
      max_source_length: 128
      max_target_length: 96
      max_new_tokens: 24
      batch_size: 16
      epochs: 1
      learning_rate: 2.0e-4
      scheduler: linear
      warmup: 0.05
      validations_per_epoch: 2
      patience: 2
    any_causal: {backbone: distilbert/distilgpt2}
