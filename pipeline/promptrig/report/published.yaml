# The papers' own numbers, as printed: by table, the columns and then each row's values.
# They are shown in the "paper" columns, and used for nothing else.
#
# spc_*: Zhao, Gupta, Chung and Huang, "SPC: Soft Prompt Construction for Cross Domain
# Generalization". analogy_*: Wang and Lepage, "Masked prompt learning for formal analogies beyond
# words", slides, IARML 2022.

spc_table2:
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

spc_cost:
  columns: epochs effective_flop
  finetune: "20 8120"
  prefix_both_vocab: "40 1640"
  spc_prompt_vocab: "45 13.5"
