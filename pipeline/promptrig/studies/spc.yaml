# Zhao, Gupta, Chung and Huang, "SPC: Soft Prompt Construction for Cross Domain Generalization".
#
# Its claims, in our words. docs/results.md explains the rules. A cell is [row, column] in the CSV
# of the claim's table. Each further claim widens the intervals of all.
#
# Generation is judged by ROUGE-2, in which the SPC paper quotes its largest gains, and with the
# vocab initialisation, which the paper carries on to its later tables.

claims:
- name: spc_helps_finetune_qrecc
  says: SPC improves fine-tuning on QReCC.
  helps: [SPC, fine-tuning on QReCC]
  where: SPC paper, section 4.5 and Table 2
  table: spc_table2
  rule: &finetune {kind: greater, more: [spc_finetune, rouge2], less: [finetune, rouge2]}

- name: spc_helps_prefix_qrecc
  says: SPC improves prefix tuning on QReCC.
  helps: [SPC, prefix tuning on QReCC]
  where: SPC paper, section 4.5 and Table 2
  table: spc_table2
  rule: &prefix
    kind: greater
    more: [spc_prefix_dec_vocab, rouge2]
    less: [prefix_dec_vocab, rouge2]

- name: spc_helps_prompt_qrecc
  says: SPC improves prompt tuning on QReCC.
  helps: [SPC, prompt tuning on QReCC]
  where: SPC paper, section 4.5 and Table 2
  table: spc_table2
  rule: &prompt {kind: greater, more: [spc_prompt_vocab, rouge2], less: [prompt_vocab, rouge2]}

- name: spc_steadies_start_qrecc
  says: With SPC, it matters less on QReCC how a prefix or prompt is initialised.
  where: SPC paper, sections 4.5 and 4.7
  table: spc_table2
  rule: &start
    kind: narrower_gap
    wide: [["{method}_vocab", rouge2], ["{method}_rand", rouge2]]
    narrow: [["spc_{method}_vocab", rouge2], ["spc_{method}_rand", rouge2]]
    mean_over: {method: [prefix_dec, prompt]}
  remark: In the paper's table, SPC narrows the prefix's gap and widens the prompt's.

- name: decoder_prefix_wins_qrecc
  says: On QReCC, a decoder prefix beats a two-sided one, with either initialisation.
  where: SPC paper, section 4.5 and Table 2
  table: spc_table2
  rule: &decoder_prefix
    kind: greater
    more: ["prefix_dec_{start}", rouge2]
    less: ["prefix_both_{start}", rouge2]
    for_each: {start: [rand, vocab]}

- name: spc_helps_finetune_xsum
  says: SPC improves fine-tuning on XSum.
  helps: [SPC, fine-tuning on XSum]
  where: SPC paper, section 4.5 and Table 3
  table: spc_table3
  rule: *finetune

- name: spc_helps_prefix_xsum
  says: SPC improves prefix tuning on XSum.
  helps: [SPC, prefix tuning on XSum]
  where: SPC paper, section 4.5 and Table 3
  table: spc_table3
  rule: *prefix
  remark: With random initialisation, the paper's own prefix does worse with SPC.

- name: spc_helps_prompt_xsum
  says: SPC improves prompt tuning on XSum.
  helps: [SPC, prompt tuning on XSum]
  where: SPC paper, section 4.5 and Table 3
  table: spc_table3
  rule: *prompt

- name: spc_steadies_start_xsum
  says: With SPC, it matters less on XSum how a prefix or prompt is initialised.
  where: SPC paper, sections 4.5 and 4.7
  table: spc_table3
  rule: *start
  remark: In the paper's table, SPC widens the prompt's gap by more than it narrows the prefix's.

- name: decoder_prefix_wins_xsum
  says: On XSum, a decoder prefix beats a two-sided one, with either initialisation.
  where: SPC paper, section 4.5 and Table 3
  table: spc_table3
  rule: *decoder_prefix

- name: spc_transfers_best_across_domains
  says: Averaged over pairs of domains, SPC+Prompt transfers better than fine-tuning and a prefix.
  where: SPC paper, section 4.6 and Table 4
  table: spc_table4
  rule:
    kind: greater
    more: ["{source}/spc_prompt_vocab", "{target}/rouge2"]
    less: ["{source}/{rival}", "{target}/rouge2"]
    transfers: [sport, business, politics, entertainment, technology]
    for_each: {rival: [finetune, prefix_dec_vocab]}
  remark: >-
    The paper's own mean favours the prefix, through one cell that lies far outside its column:
    technology to entertainment.

- name: spc_helps_paraphrase
  says: SPC improves prompt tuning for paraphrase detection, averaged over corpora and model sizes.
  helps: [SPC, prompt tuning for paraphrase detection]
  where: SPC paper, section 4.6 and Table 5
  table: spc_table5
  rule:
    kind: greater
    more: ["{pair}/spc_prompt_vocab", "{size}/f1"]
    less: ["{pair}/prompt_vocab", "{size}/f1"]
    mean_over: {pair: [qqp/qqp, qqp/mrpc, mrpc/mrpc, mrpc/qqp], size: [small, large]}

- name: paraphrase_beats_always_same
  says: Each SPC+Prompt paraphrase model beats always answering "same" on its own corpus.
  where: SPC paper, Table 5
  table: spc_table5
  rule:
    kind: greater
    more: ["{corpus}/{corpus}/spc_prompt_vocab", "{size}/f1"]
    less: ["{corpus}/always_same", "{size}/f1"]
    for_each: {corpus: [qqp, mrpc], size: [small, large]}
  remark: The paper takes this for granted, and prints no such baseline.

- name: spc_transfers_best_across_tasks
  says: Averaged over both directions, zero-shot and few-shot, SPC+Prompt transfers best across tasks.
  where: SPC paper, section 4.6 and Table 6
  table: spc_table6
  rule:
    kind: greater
    more: ["{source}/{target}/spc_prompt_vocab", "{shots}/rouge2"]
    less: ["{source}/{target}/{rival}", "{shots}/rouge2"]
    transfers: [qrecc, xsum]
    mean_over: {shots: [zero_shot, few_shot]}
    for_each: {rival: [finetune, prefix_dec_vocab]}

- name: length_matters
  says: The prompt's length moves the score, averaged over QReCC and XSum, by more than a point.
  where: SPC paper, section 4.7 and Figure 3
  table: spc_figure3
  rule: {kind: varies, column: "{task}/rouge2", by: 1, mean_over: {task: [qrecc, xsum]}}
  remark: The paper names no size for this effect. One point is our choice.

- name: longer_is_not_better
  says: Some shorter prompt beats the longest, averaged over QReCC and XSum.
  where: SPC paper, section 4.7 and Figure 3
  table: spc_figure3
  rule: {kind: last_is_not_best, column: "{task}/rouge2", mean_over: {task: [qrecc, xsum]}}

- name: decoder_prompt_wins_generation
  says: For generation, here QReCC, a prompt does better on the decoder than on the encoder.
  where: SPC paper, section 4.7
  table: spc_position
  rule: {kind: greater, more: [decoder, qrecc/rouge2], less: [encoder, qrecc/rouge2]}

- name: decoder_prompt_wins_classification
  says: For classification too, here MRPC, a prompt does better on the decoder.
  where: SPC paper, section 4.7
  table: spc_position
  rule: {kind: greater, more: [decoder, mrpc/f1], less: [encoder, mrpc/f1]}
  remark: The paper says this of most tasks, and itself prompts the encoder for paraphrase.

# What its figures rest on, so that a verdict can say where ours do not.
setups:
- {tasks: [qrecc], backbones: [facebook/bart-large], data: all of QReCC, train_rows: 63501}
- {tasks: [xsum], backbones: [facebook/bart-large], data: all of XSum, train_rows: 204045}
- tasks: [sport, business, politics, entertainment, technology]
  backbones: [facebook/bart-large]
  data: XSum's whole domains
- tasks: [qqp]
  backbones: [google/t5-small-lm-adapt, google/t5-xl-lm-adapt]
  data: all of QQP
  train_rows: 327461
- tasks: [mrpc]
  backbones: [google/t5-small-lm-adapt, google/t5-xl-lm-adapt]
  data: all of MRPC
  train_rows: 3668

# Its own numbers, as printed: by table, the columns and then each row's values. They are shown in
# the "paper" columns, and used for nothing else.
published:
  spc_table2: &table2
    columns: rouge2 rougeL gain_rouge2 gain_rougeL
    finetune: "74.93 83.29"
    prefix_both_rand: "37.14 53.57"
    prefix_both_vocab: "55.10 68.94"
    prefix_dec_rand: "69.68 79.13"
    prefix_dec_vocab: "72.08 81.13"
    prompt_rand: "68.39 78.16"
    prompt_vocab: "67.13 77.34"
    spc_finetune: "75.40 83.24 0.6 -0.06"
    spc_prefix_dec_rand: "72.77 81.60 4.5 3.1"
    spc_prefix_dec_vocab: "73.33 81.97 1.7 1.0"
    spc_prompt_rand: "70.86 80.33 3.6 2.8"
    spc_prompt_vocab: "72.84 81.67 8.5 5.6"

  spc_table3:
    columns: rouge2 rougeL gain_rouge2 gain_rougeL
    finetune: "20.66 35.48"
    prefix_both_rand: "10.49 24.57"
    prefix_both_vocab: "12.47 26.63"
    prefix_dec_rand: "19.39 34.30"
    prefix_dec_vocab: "18.81 33.79"
    prompt_rand: "16.33 31.08"
    prompt_vocab: "16.66 31.63"
    spc_finetune: "20.82 35.55 0.8 0.2"
    spc_prefix_dec_rand: "18.66 33.62 -3.8 -2.0"
    spc_prefix_dec_vocab: "18.88 33.76 0.4 -0.09"
    spc_prompt_rand: "17.02 32.15 4.2 3.4"
    spc_prompt_vocab: "17.91 32.91 7.5 4.0"

  spc_table4:
    columns: sport/rouge2 sport/rougeL business/rouge2 business/rougeL politics/rouge2 politics/rougeL entertainment/rouge2 entertainment/rougeL technology/rouge2 technology/rougeL
    sport/finetune: "23.89 37.83 9.79 23.75 11.34 24.35 15.02 29.16 7.69 22.13"
    sport/prefix_dec_vocab: "18.83 33.10 13.16 26.71 14.49 28.14 19.02 32.58 12.73 28.03"
    sport/spc_prompt_vocab: "18.38 33.00 14.04 28.25 15.03 28.68 20.53 34.73 11.38 27.06"
    business/finetune: "14.99 29.06 15.79 30.65 14.07 27.44 18.28 32.71 11.08 25.96"
    business/prefix_dec_vocab: "15.03 29.98 14.52 28.80 15.12 28.30 19.64 32.63 12.00 26.27"
    business/spc_prompt_vocab: "16.51 30.92 14.70 29.31 15.52 28.84 20.61 34.17 12.25 27.54"
    politics/finetune: "11.65 24.98 10.49 24.24 16.35 29.20 16.03 29.38 8.12 21.93"
    politics/prefix_dec_vocab: "16.04 30.10 13.42 27.61 15.57 28.84 19.98 33.63 11.52 26.42"
    politics/spc_prompt_vocab: "16.50 30.97 13.92 28.15 15.78 29.36 20.60 34.80 12.62 28.04"
    entertainment/finetune: "14.60 28.67 13.01 27.31 15.62 28.82 23.62 37.76 10.31 25.28"
    entertainment/prefix_dec_vocab: "16.59 31.02 14.07 28.42 15.23 28.31 21.09 35.26 11.56 26.33"
    entertainment/spc_prompt_vocab: "16.60 31.11 14.07 28.50 15.17 28.05 20.88 35.24 12.15 27.56"
    technology/finetune: "15.08 28.81 12.90 27.17 14.41 27.82 18.95 32.50 11.30 26.15"
    technology/prefix_dec_vocab: "16.28 30.66 14.16 28.55 15.09 28.52 32.56 42.25 12.00 26.90"
    technology/spc_prompt_vocab: "15.49 29.74 13.22 27.13 13.65 26.55 19.38 33.06 11.56 26.31"

  spc_table5:
    columns: small/f1 large/f1
    qqp/qqp/prompt_vocab: "69.93 81.26"
    qqp/qqp/spc_prompt_vocab: "73.68 81.42"
    qqp/mrpc/prompt_vocab: "68.49 70.45"
    qqp/mrpc/spc_prompt_vocab: "79.32 77.78"
    mrpc/mrpc/prompt_vocab: "79.89 79.87"
    mrpc/mrpc/spc_prompt_vocab: "81.22 81.29"
    mrpc/qqp/prompt_vocab: "53.13 54.02"
    mrpc/qqp/spc_prompt_vocab: "63.64 60.87"

  spc_table6:
    columns: zero_shot/rouge2 zero_shot/rougeL few_shot/rouge2 few_shot/rougeL
    qrecc/xsum/finetune: "2.29 11.79 6.15 18.56"
    qrecc/xsum/prefix_dec_vocab: "2.01 11.05 10.26 24.08"
    qrecc/xsum/spc_prompt_vocab: "2.14 11.13 13.98 28.39"
    xsum/qrecc/finetune: "9.33 19.66 42.29 54.22"
    xsum/qrecc/prefix_dec_vocab: "10.61 19.77 33.20 45.72"
    xsum/qrecc/spc_prompt_vocab: "19.33 31.69 43.26 54.96"

  spc_table7:
    columns: total trainable percent
    finetune: "406291456 406291456 100"
    prefix_both: "447507008 41215552 9.21"
    prefix_dec: "426899232 20607776 4.83"
    prompt: "406393856 102400 0.025"
    spc_prompt: "406589225 297769 0.073"

  # Its bars are Table 2's.
  spc_figure2: *table2

  spc_cost:
    columns: epochs effective_flop
    finetune: "20 8120"
    prefix_both_vocab: "40 1640"
    spc_prompt_vocab: "45 13.5"
