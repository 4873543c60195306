# The defaults for a user's own task and for `promptrig train`, under every profile.
# Each method's file adds its own defaults, which beat these.
runs:
  own:
    all:
      backbone: facebook/bart-base
      max_source_length: 512
      max_target_length: 128
      batch_size: 8
      epochs: 3
      learning_rate: 1.0e-3
      scheduler: linear
      warmup: 0.05
      num_beams: 4
      backbone_dropout: false
      transfer_steps: 20
