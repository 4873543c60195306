# Wang and Lepage, "Masked prompt learning for formal analogies beyond words", slides, IARML 2022.
#
# Its claims, in our words. docs/results.md explains the rules. A cell is [row, column] in the CSV
# of the claim's table. Each further claim widens the intervals of all.

claims:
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

# What its figures rest on, so that a verdict can say where ours do not.
setups:
- tasks: [analogy]
  backbones: [facebook/bart-base, distilbert/distilgpt2]
  data: 1,500,000 phrase analogies
  train_rows: 1500000

# Its own numbers, as printed: by table, the columns and then each row's values. They are shown in
# the "paper" columns, and used for nothing else.
published:
  analogy_models:
    columns: accuracy distance distance_margin
    pa/gpt2: "99.7 0.01 0.01"
    pa/term_d: "50.9 0.58 0.07"
    pa/any_term: "97.0 0.05 0.03"
    pa/any_span: "97.5 0.05 0.03"
    sa/gpt2: "4.2 12.92 0.83"
    sa/term_d: "12.0 3.17 0.3"
    sa/any_term: "44.4 2.85 0.29"
    sa/any_span: "11.4 4.28 0.38"

  analogy_positions:
    columns: A B C D all
    pa/term_d: "0.0 0.0 0.0 50.9 0.0"
    pa/any_term: "99.8 99.7 99.7 97.0 96.5"
    pa/any_span: "99.9 99.9 99.7 97.5 97.3"
    sa/term_d: "1.2 0.0 0.0 12.0 0.0"
    sa/any_term: "24.9 39.3 44.0 44.4 12.9"
    sa/any_span: "10.8 10.6 15.7 11.4 0.6"

  analogy_layers:
    columns: pa sa
    none/none: "0.0 0.0"
    all/all: "94.2 11.7"
    none/all: "88.6 23.7"
    all/none: "70.5 28.7"
    bottom_two/top_two: "97.0 44.4"
    top_two/bottom_two: "95.8 42.0"

  analogy_templates:
    columns: pa sa
    symbolic/gpt2: "99.7 4.2"
    symbolic/bart: "97.0 44.4"
    textual/gpt2: "99.9 3.6"
    textual/bart: "99.6 37.9"
    bare/gpt2: "99.9 0.0"
    bare/bart: "99.6 0.0"

  analogy_statistics:
    columns: pa sa
    train: "1500000 0"
    validation: "1000 0"
    test: "1000 1000"

  analogy_overlap:
    columns: percent
    any_term/any_span: "4"
    term_d/any_term: "25"
