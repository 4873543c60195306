# The tests' own start, since params.yaml is the user's to edit.
profile: demo
seeds: [0]
data_dir: null
prompt_length: null
prompt_position: null
learning_rate: null
scheduler: null
warmup: null
batch_size: null
epochs: null
num_beams: null
overrides: {}
methods: [finetune, prefix_both_rand, prefix_both_vocab, prefix_dec_rand,
  prefix_dec_vocab, prompt_rand, prompt_vocab, spc_finetune,
  spc_prefix_dec_rand, spc_prefix_dec_vocab, spc_prompt_rand, spc_prompt_vocab]
extra_seeds:
  tasks: [qrecc]
  methods: [prompt_vocab, spc_prompt_vocab]
  seeds: []
transfer_methods: [finetune, prefix_dec_vocab, spc_prompt_vocab]
own_tasks: {}
own_methods: [finetune, lora, spc_lora, prompt_vocab, spc_prompt_vocab]
