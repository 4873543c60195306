# The papers' own settings. docs/settings.md marks each as published or as a guess.
prompt_lengths: [1, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100, 110, 120, 130, 140, 150, 160, 170, 180, 190, 200]
# The learning rates of the SPC paper's Table 8, tried on a tenth of the data.
search: {trials: 5, share: 0.1, learning_rates: {spc: [1.0e-5, 5.0e-5, 1.0e-4, 1.0e-3, 1.0e-2]}}
data:
  analogy: {train_rows: 1500000, validation_rows: 1000, test_rows: 1000, sentence_rows: 1000}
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
      epochs: 50
      learning_rate: 1.0e-4
      scheduler: linear
      warmup: 0.1
      num_beams: 4
      backbone_dropout: true
      transfer_steps: 100
      # A tenth of MRPC's validation split is 41 pairs, and of a domain's about 20 articles.
      min_validation_rows: 400
      # Table 8's learning rates are far below those known to train a T5 prompt.
      give_up_share: 0.1
    any_finetune: {learning_rate: 1.0e-5}
    any_prefix: {learning_rate: 5.0e-5}
    any_prompt: {learning_rate: 1.0e-2}
  # Decoding follows Li and Liang's XSum recipe, as the SPC paper does.
  xsum:
    all: &summaries {validation_share: 0.1, micro_batch_size: 8, num_beams: 6, min_new_tokens: 11}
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
      epochs: 200
      num_beams: 1
  qqp_large:
    all: {backbone: google/t5-xl-lm-adapt, gradient_checkpointing: true}
  mrpc_large:
    all: {backbone: google/t5-xl-lm-adapt, gradient_checkpointing: true}
  analogy:
    all:
      backbone: facebook/bart-base
      metric: accuracy
      max_source_length: 256
      max_target_length: 128
      max_new_tokens: 64
      batch_size: 64
      epochs: 20
      learning_rate: 1.0e-4
      scheduler: none
      patience: 2
      backbone_dropout: true
    any_causal: {backbone: distilbert/distilgpt2}
