# The defaults for a user's own task and for `promptrig train`, under every profile.
runs:
  own:
    all:
      backbone: facebook/bart-base
      max_source_length: 512
      max_target_length: 128
      prompt_length: 20
      lora_rank: 8
      batch_size: 8
      epochs: 3
      learning_rate: 1.0e-3
      scheduler: linear
      warmup: 0.05
      num_beams: 4
      backbone_dropout: false
      transfer_steps: 20
    any_finetune: {learning_rate: 5.0e-5}
    any_prefix: {learning_rate: 1.0e-3}
    any_prompt: {learning_rate: 1.0e-2}
  # T5's embeddings are far larger than BART's, and a prompt must move as far.
  t5:
    any_finetune: {learning_rate: 3.0e-4}
    # For the same reason its gradient from the cross-entropy is tiny, and SPC's would drown it.
    any_prompt: {learning_rate: 1.0, spc_learning_rate: 1.0e-2, spc_weight: 0.01}
