# A few steps on the bundled sample: enough to show the machinery, and no more.
prompt_lengths: [1, 5, 10]
data:
  qrecc: {train_rows: 48, validation_rows: 8, test_rows: 16}
  xsum: {train_rows: 48, validation_rows: 8, test_rows: 16}
  domains: {train_rows: 24, validation_rows: 8, test_rows: 8}
  qqp: {train_rows: 32, validation_rows: 8, test_rows: 24}
  mrpc: {train_rows: 32, validation_rows: 8, test_rows: 24}
  analogy: {train_rows: 64, validation_rows: 8, test_rows: 12, sentence_rows: 12}
runs:
  spc:
    all:
      backbone: google-t5/t5-small
      max_source_length: 48
      max_target_length: 20
      prompt_length: 5
      prompt_position: decoder
      lora_rank: 8
      batch_size: 8
      epochs: 1
      learning_rate: 1.0e-3
      scheduler: none
      num_beams: 2
      transfer_steps: 2
    any_finetune: {learning_rate: 5.0e-4}
    any_prefix: {learning_rate: 1.0e-3}
    any_prompt: {learning_rate: 5.0, spc_learning_rate: 5.0e-3, spc_weight: 0.01}
  paraphrase:
    all: {metric: f1, prompt_position: encoder, max_target_length: 3, max_new_tokens: 1, num_beams: 1}
    # Fewer steps do not teach T5 to answer with the two labels.
    any_prompt: {learning_rate: 3.0, prompt_length: 10, batch_size: 4, epochs: 3, transfer_learning_rate: 0.3}
  qqp_large:
    all: {backbone: google/flan-t5-small}
  mrpc_large:
    all: {backbone: google/flan-t5-small}
  analogy:
    all:
      backbone: facebook/bart-base
      metric: accuracy
      max_source_length: 96
      max_target_length: 48
      max_new_tokens: 16
      batch_size: 8
      epochs: 1
      learning_rate: 1.0e-4
      scheduler: none
      patience: 2
    any_causal: {backbone: distilbert/distilgpt2}
