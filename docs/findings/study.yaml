# The study's declaration. `params` are those of params.yaml, and README.md explains the rest.
# Once a claim has a recorded seed, a change to its entry or to the list of claims is refused.

claims:
- name: spc_helps_prompt_qrecc
  seeds: 12
  margin: 1
  threads: 1
  shuffled_control: true
  params: &qrecc
    profile: small
    methods: [prompt_vocab, spc_prompt_vocab, prefix_dec_vocab, spc_prefix_dec_vocab]
    transfer_methods: [spc_prompt_vocab]
    search: {trials: 6}
    # A split keeps at most this many rows, so all the training turns are used.
    data_overrides:
      qrecc: {train_rows: 100000, validation_rows: 200, test_rows: 1000, history_only: true}
    overrides:
      qrecc:
        all: {precision: fp32, epochs: 2, validations_per_epoch: 4}

- name: any_term_generalises_best
  seeds: 5
  margin: 5
  threads: 1
  params:
    profile: small
    methods: [spc_prompt_vocab]
    transfer_methods: [spc_prompt_vocab]
    search: {trials: 6}
    # The claim is judged on term D of the sentences, so little else is tested.
    data_overrides:
      analogy: {train_rows: 4800, validation_rows: 200, test_rows: 50, sentence_rows: 1000}
    overrides:
      analogy:
        all: {precision: fp32, epochs: 1, validations_per_epoch: 4, all_positions: false}

- name: spc_helps_prefix_qrecc
  seeds: 5
  margin: 1
  threads: 1
  params: *qrecc

- name: spc_transfers_best_across_domains
  seeds: 5
  margin: 1
  threads: 1
  # The two with the most articles, in both directions.
  domains: [business, sport]
  params:
    profile: small
    methods: [finetune, prefix_dec_vocab, spc_prompt_vocab]
    transfer_methods: [finetune, prefix_dec_vocab, spc_prompt_vocab]
    domain_corpus: bbc2004
    search: {trials: 3, share: 0.5}
    data_overrides:
      domains: {train_rows: 1000, validation_rows: 1000, test_rows: 1000}
    overrides:
      domains:
        all: {precision: fp32, epochs: 1, max_source_length: 96, min_validation_rows: 1000}
