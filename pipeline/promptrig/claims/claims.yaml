# The papers' claims, in our words. docs/results.md explains the rules. A cell is [row, column] in
# the CSV of the claim's table. Each further claim widens the intervals of all.
#
# Generation is judged by ROUGE-2, in which the SPC paper quotes its largest gains, and with the
# vocab initialisation, which the paper carries on to its later tables.

claims:
- name: spc_helps_finetune_qrecc
  says: SPC improves fine-tuning on QReCC.
  where: SPC paper, section 4.5 and Table 2
  table: spc_table2
  rule: &finetune {kind: greater, more: [spc_finetune, rouge2], less: [finetune, rouge2]}

- name: spc_helps_prefix_qrecc
  says: SPC improves prefix tuning on QReCC.
  where: SPC paper, section 4.5 and Table 2
  table: spc_table2
  rule: &prefix
    kind: greater
    more: [spc_prefix_dec_vocab, rouge2]
    less: [prefix_dec_vocab, rouge2]

- name: spc_helps_prompt_qrecc
  says: SPC improves prompt tuning on QReCC.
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
  where: SPC paper, section 4.5 and Table 3
  table: spc_table3
  rule: *finetune

- name: spc_helps_prefix_xsum
  says: SPC improves prefix tuning on XSum.
  where: SPC paper, section 4.5 and Table 3
  table: spc_table3
  rule: *prefix
  remark: With random initialisation, the paper's own prefix does worse with SPC.

- name: spc_helps_prompt_xsum
  says: SPC improves prompt tuning on XSum.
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

- name: any_term_generalises_best
  says: Of the three masking schemes, any-term carries over best from phrases to sentences.
  where: Analogy slides, the comparison of models
  table: analogy_models
  rule:
    kind: greater
    more: [sa/any_term, accuracy]
    less: ["sa/{rival}", accuracy]
    for_each: {rival: [term_d, any_span]}

- name: bart_generalises_better
  says: BART, with any-term masking, carries over to sentences better than GPT-2.
  where: Analogy slides, the comparison of models
  table: analogy_models
  rule: {kind: greater, more: [sa/any_term, accuracy], less: [sa/gpt2, accuracy]}

- name: four_layers_beat_all
  says: On sentences, tuning four of BART's layers beats tuning all of them.
  where: Analogy slides, fine-tuned layers
  table: analogy_layers
  rule: {kind: greater, more: [bottom_two/top_two, sa], less: [all/all, sa]}

- name: bare_template_fails
  says: With the bare template, both models solve under 5% of sentence analogies.
  where: Analogy slides, prompt templates
  table: analogy_templates
  rule: {kind: greater, more: 5, less: ["bare/{model}", sa], for_each: {model: [gpt2, bart]}}
  remark: The slides name no threshold. Ours is 5%, since they count GPT-2's 4.2% as failing.

# What the papers' figures rest on, so that a verdict can say where ours do not.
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
- tasks: [analogy]
  backbones: [facebook/bart-base, distilbert/distilgpt2]
  data: 1,500,000 phrase analogies
  train_rows: 1500000
