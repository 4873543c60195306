# `make dvc.yaml` writes this file from pipeline/promptrig/studies.
# `plan` turns params.yaml, the data files and the code into one file for each stage, and a stage
# runs again only when its file or its inputs change. A training stage leaves a receipt, so that a
# table can depend on a folder of them, whatever the lists of methods and seeds. A stage for a
# search, for domains or for more tests does nothing unless params.yaml asks for it.
# Without `exec`, a shell such as dash stays between DVC and the stage, which then misses signals.
stages:
  plan:
    cmd: exec python3 -m stages.plan
    always_changed: true
    params:
    - params.yaml: null
    outs:
    - results/${profile}/plan

  spc_table2:
    cmd: exec python3 -m stages.table results/${profile}/plan/spc_table2.json
    deps:
    - results/${profile}/plan/spc_table2.json
    - results/${profile}/receipts/qrecc
    outs:
    - results/${profile}/tables/spc_table2.csv
    - results/${profile}/tables/spc_table2.md
    - results/${profile}/tables/spc_table2.tex
    - results/${profile}/tables/spc_table2.json
    - results/${profile}/tables/qrecc_search.csv
    - results/${profile}/pages/spc_table2.json
    - results/${profile}/plots/spc_table2.csv
    metrics:
    - results/${profile}/metrics/spc_table2.json

  spc_table1:
    cmd: exec python3 -m stages.table results/${profile}/plan/spc_table1.json
    deps:
    - results/${profile}/plan/spc_table1.json
    outs:
    - results/${profile}/tables/spc_table1.csv
    - results/${profile}/tables/spc_table1.md
    - results/${profile}/tables/spc_table1.tex
    - results/${profile}/tables/spc_table1.json
    - results/${profile}/pages/spc_table1.json

  spc_table3:
    cmd: exec python3 -m stages.table results/${profile}/plan/spc_table3.json
    deps:
    - results/${profile}/plan/spc_table3.json
    - results/${profile}/receipts/xsum
    outs:
    - results/${profile}/tables/spc_table3.csv
    - results/${profile}/tables/spc_table3.md
    - results/${profile}/tables/spc_table3.tex
    - results/${profile}/tables/spc_table3.json
    - results/${profile}/tables/xsum_search.csv
    - results/${profile}/pages/spc_table3.json
    - results/${profile}/plots/spc_table3.csv
    metrics:
    - results/${profile}/metrics/spc_table3.json

  spc_table4:
    cmd: exec python3 -m stages.table results/${profile}/plan/spc_table4.json
    deps:
    - results/${profile}/plan/spc_table4.json
    - results/${profile}/receipts/domains
    outs:
    - results/${profile}/tables/spc_table4.csv
    - results/${profile}/tables/spc_table4.md
    - results/${profile}/tables/spc_table4.tex
    - results/${profile}/tables/spc_table4.json
    - results/${profile}/tables/domains_search.csv
    - results/${profile}/pages/spc_table4.json

  spc_table5:
    cmd: exec python3 -m stages.table results/${profile}/plan/spc_table5.json
    deps:
    - results/${profile}/plan/spc_table5.json
    - results/${profile}/receipts/paraphrase
    outs:
    - results/${profile}/tables/spc_table5.csv
    - results/${profile}/tables/spc_table5.md
    - results/${profile}/tables/spc_table5.tex
    - results/${profile}/tables/spc_table5.json
    - results/${profile}/tables/paraphrase_search.csv
    - results/${profile}/pages/spc_table5.json

  spc_table6:
    cmd: exec python3 -m stages.table results/${profile}/plan/spc_table6.json
    deps:
    - results/${profile}/plan/spc_table6.json
    - results/${profile}/receipts/tasks
    outs:
    - results/${profile}/tables/spc_table6.csv
    - results/${profile}/tables/spc_table6.md
    - results/${profile}/tables/spc_table6.tex
    - results/${profile}/tables/spc_table6.json
    - results/${profile}/tables/spc_table6_search.csv
    - results/${profile}/pages/spc_table6.json

  spc_table7:
    cmd: exec python3 -m stages.table results/${profile}/plan/spc_table7.json
    deps:
    - results/${profile}/plan/spc_table7.json
    outs:
    - results/${profile}/tables/spc_table7.csv
    - results/${profile}/tables/spc_table7.md
    - results/${profile}/tables/spc_table7.tex
    - results/${profile}/tables/spc_table7.json
    - results/${profile}/pages/spc_table7.json

  spc_table8:
    cmd: exec python3 -m stages.table results/${profile}/plan/spc_table8.json
    deps:
    - results/${profile}/plan/spc_table8.json
    outs:
    - results/${profile}/tables/spc_table8.csv
    - results/${profile}/tables/spc_table8.md
    - results/${profile}/tables/spc_table8.tex
    - results/${profile}/tables/spc_table8.json
    - results/${profile}/pages/spc_table8.json

  spc_figure2:
    cmd: exec python3 -m stages.table results/${profile}/plan/spc_figure2.json
    deps:
    - results/${profile}/plan/spc_figure2.json
    - results/${profile}/receipts/qrecc
    outs:
    - results/${profile}/tables/spc_figure2.csv
    - results/${profile}/tables/spc_figure2.md
    - results/${profile}/tables/spc_figure2.tex
    - results/${profile}/tables/spc_figure2.json
    - results/${profile}/pages/spc_figure2.json
    - results/${profile}/figures/spc_figure2.png
    - results/${profile}/figures/spc_figure2.svg
    - results/${profile}/plots/spc_figure2.csv

  spc_figure3:
    cmd: exec python3 -m stages.table results/${profile}/plan/spc_figure3.json
    deps:
    - results/${profile}/plan/spc_figure3.json
    - results/${profile}/receipts/length
    outs:
    - results/${profile}/tables/spc_figure3.csv
    - results/${profile}/tables/spc_figure3.md
    - results/${profile}/tables/spc_figure3.tex
    - results/${profile}/tables/spc_figure3.json
    - results/${profile}/tables/spc_figure3_search.csv
    - results/${profile}/pages/spc_figure3.json
    - results/${profile}/figures/spc_figure3.png
    - results/${profile}/figures/spc_figure3.svg
    - results/${profile}/plots/spc_figure3.csv

  spc_position:
    cmd: exec python3 -m stages.table results/${profile}/plan/spc_position.json
    deps:
    - results/${profile}/plan/spc_position.json
    - results/${profile}/receipts/position
    outs:
    - results/${profile}/tables/spc_position.csv
    - results/${profile}/tables/spc_position.md
    - results/${profile}/tables/spc_position.tex
    - results/${profile}/tables/spc_position.json
    - results/${profile}/tables/spc_position_search.csv
    - results/${profile}/pages/spc_position.json

  spc_cost:
    cmd: exec python3 -m stages.table results/${profile}/plan/spc_cost.json
    deps:
    - results/${profile}/plan/spc_cost.json
    - results/${profile}/receipts/qrecc
    outs:
    - results/${profile}/tables/spc_cost.csv
    - results/${profile}/tables/spc_cost.md
    - results/${profile}/tables/spc_cost.tex
    - results/${profile}/tables/spc_cost.json
    - results/${profile}/pages/spc_cost.json

  spc_prompt_words:
    cmd: exec python3 -m stages.table results/${profile}/plan/spc_prompt_words.json
    deps:
    - results/${profile}/plan/spc_prompt_words.json
    - results/${profile}/receipts/qrecc
    outs:
    - results/${profile}/tables/spc_prompt_words.csv
    - results/${profile}/tables/spc_prompt_words.md
    - results/${profile}/tables/spc_prompt_words.tex
    - results/${profile}/tables/spc_prompt_words.json
    - results/${profile}/pages/spc_prompt_words.json

  analogy_models:
    cmd: exec python3 -m stages.table results/${profile}/plan/analogy_models.json
    deps:
    - results/${profile}/plan/analogy_models.json
    - results/${profile}/receipts/analogy/gpt2
    - results/${profile}/receipts/analogy/term_d
    - results/${profile}/receipts/analogy/any_term
    - results/${profile}/receipts/analogy/any_span
    outs:
    - results/${profile}/tables/analogy_models.csv
    - results/${profile}/tables/analogy_models.md
    - results/${profile}/tables/analogy_models.tex
    - results/${profile}/tables/analogy_models.json
    - results/${profile}/tables/analogy_models_search.csv
    - results/${profile}/pages/analogy_models.json
    metrics:
    - results/${profile}/metrics/analogy_models.json

  analogy_positions:
    cmd: exec python3 -m stages.table results/${profile}/plan/analogy_positions.json
    deps:
    - results/${profile}/plan/analogy_positions.json
    - results/${profile}/receipts/analogy/term_d
    - results/${profile}/receipts/analogy/any_term
    - results/${profile}/receipts/analogy/any_span
    outs:
    - results/${profile}/tables/analogy_positions.csv
    - results/${profile}/tables/analogy_positions.md
    - results/${profile}/tables/analogy_positions.tex
    - results/${profile}/tables/analogy_positions.json
    - results/${profile}/pages/analogy_positions.json

  analogy_layers:
    cmd: exec python3 -m stages.table results/${profile}/plan/analogy_layers.json
    deps:
    - results/${profile}/plan/analogy_layers.json
    - results/${profile}/receipts/analogy/any_term_none_none
    - results/${profile}/receipts/analogy/any_term_all_all
    - results/${profile}/receipts/analogy/any_term_none_all
    - results/${profile}/receipts/analogy/any_term_all_none
    - results/${profile}/receipts/analogy/any_term
    - results/${profile}/receipts/analogy/any_term_top_two_bottom_two
    outs:
    - results/${profile}/tables/analogy_layers.csv
    - results/${profile}/tables/analogy_layers.md
    - results/${profile}/tables/analogy_layers.tex
    - results/${profile}/tables/analogy_layers.json
    - results/${profile}/tables/analogy_layers_search.csv
    - results/${profile}/pages/analogy_layers.json

  analogy_templates:
    cmd: exec python3 -m stages.table results/${profile}/plan/analogy_templates.json
    deps:
    - results/${profile}/plan/analogy_templates.json
    - results/${profile}/receipts/analogy/gpt2
    - results/${profile}/receipts/analogy/any_term
    - results/${profile}/receipts/analogy/gpt2_textual
    - results/${profile}/receipts/analogy/any_term_textual
    - results/${profile}/receipts/analogy/gpt2_bare
    - results/${profile}/receipts/analogy/any_term_bare
    outs:
    - results/${profile}/tables/analogy_templates.csv
    - results/${profile}/tables/analogy_templates.md
    - results/${profile}/tables/analogy_templates.tex
    - results/${profile}/tables/analogy_templates.json
    - results/${profile}/tables/analogy_templates_search.csv
    - results/${profile}/pages/analogy_templates.json

  analogy_examples:
    cmd: exec python3 -m stages.table results/${profile}/plan/analogy_examples.json
    deps:
    - results/${profile}/plan/analogy_examples.json
    - results/${profile}/receipts/analogy/gpt2
    - results/${profile}/receipts/analogy/term_d
    - results/${profile}/receipts/analogy/any_term
    - results/${profile}/receipts/analogy/any_span
    - results/${profile}/receipts/analogy/gpt2_bare
    - results/${profile}/receipts/analogy/any_term_bare
    outs:
    - results/${profile}/tables/analogy_examples.csv
    - results/${profile}/tables/analogy_examples.md
    - results/${profile}/tables/analogy_examples.tex
    - results/${profile}/tables/analogy_examples.json
    - results/${profile}/pages/analogy_examples.json

  analogy_statistics:
    cmd: exec python3 -m stages.table results/${profile}/plan/analogy_statistics.json
    deps:
    - results/${profile}/plan/analogy_statistics.json
    - results/${profile}/data/analogy
    outs:
    - results/${profile}/tables/analogy_statistics.csv
    - results/${profile}/tables/analogy_statistics.md
    - results/${profile}/tables/analogy_statistics.tex
    - results/${profile}/tables/analogy_statistics.json
    - results/${profile}/pages/analogy_statistics.json

  analogy_lengths:
    cmd: exec python3 -m stages.table results/${profile}/plan/analogy_lengths.json
    deps:
    - results/${profile}/plan/analogy_lengths.json
    - results/${profile}/data/analogy
    outs:
    - results/${profile}/tables/analogy_lengths.csv
    - results/${profile}/tables/analogy_lengths.md
    - results/${profile}/tables/analogy_lengths.tex
    - results/${profile}/tables/analogy_lengths.json
    - results/${profile}/pages/analogy_lengths.json
    - results/${profile}/figures/analogy_lengths.png
    - results/${profile}/figures/analogy_lengths.svg

  analogy_overlap:
    cmd: exec python3 -m stages.table results/${profile}/plan/analogy_overlap.json
    deps:
    - results/${profile}/plan/analogy_overlap.json
    - results/${profile}/data/analogy
    outs:
    - results/${profile}/tables/analogy_overlap.csv
    - results/${profile}/tables/analogy_overlap.md
    - results/${profile}/tables/analogy_overlap.tex
    - results/${profile}/tables/analogy_overlap.json
    - results/${profile}/pages/analogy_overlap.json

  analogy_clusters:
    cmd: exec python3 -m stages.table results/${profile}/plan/analogy_clusters.json
    deps:
    - results/${profile}/plan/analogy_clusters.json
    - results/${profile}/data/clusters
    outs:
    - results/${profile}/tables/analogy_clusters.csv
    - results/${profile}/tables/analogy_clusters.md
    - results/${profile}/tables/analogy_clusters.tex
    - results/${profile}/tables/analogy_clusters.json
    - results/${profile}/pages/analogy_clusters.json

  own_table:
    matrix:
      task: ${own_tasks}
    cmd: exec python3 -m stages.table results/${profile}/plan/own_table@${key}.json
    deps:
    - results/${profile}/plan/own_table@${key}.json
    - results/${profile}/data/own/${item.task}
    - results/${profile}/receipts/own/${item.task}
    - results/${profile}/more_tests/${item.task}
    outs:
    - results/${profile}/tables/${item.task}.csv
    - results/${profile}/tables/${item.task}.md
    - results/${profile}/tables/${item.task}.tex
    - results/${profile}/tables/${item.task}.json
    - results/${profile}/tables/${item.task}_search.csv
    - results/${profile}/pages/${item.task}.json
    - results/${profile}/figures/${item.task}.png
    - results/${profile}/figures/${item.task}.svg
    - results/${profile}/plots/scores/${item.task}.csv
    - results/${profile}/plots/curves/${item.task}.csv
    metrics:
    - results/${profile}/metrics/${item.task}.json

  prepare:
    matrix:
      data: [qrecc, xsum, domains, qqp, mrpc]
    cmd: exec python3 -m stages.prepare results/${profile}/plan/prepare@${key}.json
    deps:
    - results/${profile}/plan/prepare@${key}.json
    outs:
    - results/${profile}/data/${key}

  search:
    matrix:
      task: [qrecc, xsum]
      method: ${methods}
    cmd: exec python3 -m stages.search results/${profile}/plan/search@${key}.json
    deps:
    - results/${profile}/plan/search@${key}.json
    - results/${profile}/data/${item.task}
    outs:
    - results/${profile}/searches/${key}
    - results/${profile}/receipts/${item.task}/search@${key}.json

  train:
    matrix:
      task: [qrecc, xsum]
      method: ${methods}
      seed: ${seeds}
    cmd: exec python3 -m stages.train results/${profile}/plan/train@${key}.json
    deps:
    - results/${profile}/plan/train@${key}.json
    - results/${profile}/data/${item.task}
    - results/${profile}/searches/${item.task}-${item.method}/chosen.json
    outs:
    - results/${profile}/runs/${key}
    - results/${profile}/receipts/${item.task}/train@${key}.json

  train_extra:
    matrix:
      task: ${extra_seeds.tasks}
      method: ${extra_seeds.methods}
      seed: ${extra_seeds.seeds}
    cmd: exec python3 -m stages.train results/${profile}/plan/train_extra@${key}.json
    deps:
    - results/${profile}/plan/train_extra@${key}.json
    - results/${profile}/data/${item.task}
    - results/${profile}/searches/${item.task}-${item.method}/chosen.json
    outs:
    - results/${profile}/runs/${key}
    - results/${profile}/receipts/${item.task}/train_extra@${key}.json

  untuned:
    matrix:
      task: [qrecc, xsum]
    cmd: exec python3 -m stages.train results/${profile}/plan/untuned@${key}.json
    deps:
    - results/${profile}/plan/untuned@${key}.json
    - results/${profile}/data/${item.task}
    outs:
    - results/${profile}/runs/${item.task}-untuned-0
    - results/${profile}/receipts/${item.task}/untuned@${key}.json

  search_domain:
    matrix:
      domain: [sport, business, politics, entertainment, technology]
      method: ${transfer_methods}
    cmd: exec python3 -m stages.search results/${profile}/plan/search_domain@${key}.json
    deps:
    - results/${profile}/plan/search_domain@${key}.json
    - results/${profile}/data/domains/${item.domain}
    outs:
    - results/${profile}/searches/${key}
    - results/${profile}/receipts/domains/search_domain@${key}.json

  train_domain:
    matrix:
      domain: [sport, business, politics, entertainment, technology]
      method: ${transfer_methods}
      seed: ${seeds}
    cmd: exec python3 -m stages.train results/${profile}/plan/train_domain@${key}.json
    deps:
    - results/${profile}/plan/train_domain@${key}.json
    - results/${profile}/data/domains/${item.domain}
    - results/${profile}/searches/${item.domain}-${item.method}/chosen.json
    outs:
    - results/${profile}/runs/${key}
    - results/${profile}/receipts/domains/train_domain@${key}.json

  transfer_domain:
    matrix:
      domain: [sport, business, politics, entertainment, technology]
      method: ${transfer_methods}
      seed: ${seeds}
    cmd: exec python3 -m stages.train results/${profile}/plan/transfer_domain@${key}.json
    deps:
    - results/${profile}/plan/transfer_domain@${key}.json
    - results/${profile}/data/domains
    - results/${profile}/runs/${key}
    outs:
    - results/${profile}/transfers/${key}
    - results/${profile}/receipts/domains/transfer_domain@${key}.json

  search_paraphrase:
    matrix:
      task: [qqp, mrpc]
      size: [small, large]
      method: [prompt_vocab, spc_prompt_vocab]
    cmd: exec python3 -m stages.search results/${profile}/plan/search_paraphrase@${key}.json
    deps:
    - results/${profile}/plan/search_paraphrase@${key}.json
    - results/${profile}/data/${item.task}
    outs:
    - results/${profile}/searches/${key}
    - results/${profile}/receipts/paraphrase/search_paraphrase@${key}.json

  train_paraphrase:
    matrix:
      task: [qqp, mrpc]
      size: [small, large]
      method: [prompt_vocab, spc_prompt_vocab]
      seed: ${seeds}
    cmd: exec python3 -m stages.train results/${profile}/plan/train_paraphrase@${key}.json
    deps:
    - results/${profile}/plan/train_paraphrase@${key}.json
    - results/${profile}/data/${item.task}
    - results/${profile}/searches/${item.task}-${item.size}-${item.method}/chosen.json
    outs:
    - results/${profile}/runs/${key}
    - results/${profile}/receipts/paraphrase/train_paraphrase@${key}.json

  transfer_paraphrase:
    matrix:
      task: [qqp, mrpc]
      size: [small, large]
      method: [prompt_vocab, spc_prompt_vocab]
      seed: ${seeds}
    cmd: exec python3 -m stages.train results/${profile}/plan/transfer_paraphrase@${key}.json
    deps:
    - results/${profile}/plan/transfer_paraphrase@${key}.json
    - results/${profile}/data/qqp
    - results/${profile}/data/mrpc
    - results/${profile}/runs/${key}
    outs:
    - results/${profile}/transfers/${key}
    - results/${profile}/receipts/paraphrase/transfer_paraphrase@${key}.json

  transfer_task:
    matrix:
      task: [qrecc, xsum]
      method: ${transfer_methods}
      seed: ${seeds}
    cmd: exec python3 -m stages.train results/${profile}/plan/transfer_task@${key}.json
    deps:
    - results/${profile}/plan/transfer_task@${key}.json
    - results/${profile}/data/qrecc
    - results/${profile}/data/xsum
    - results/${profile}/runs/${key}
    outs:
    - results/${profile}/transfers/${key}
    - results/${profile}/receipts/tasks/transfer_task@${key}.json

  search_length:
    matrix:
      task: [qrecc, xsum]
    cmd: exec python3 -m stages.search results/${profile}/plan/search_length@${key}.json
    deps:
    - results/${profile}/plan/search_length@${key}.json
    - results/${profile}/data/${item.task}
    outs:
    - results/${profile}/searches/length-${key}
    - results/${profile}/receipts/length/search_length@${key}.json

  sweep_length:
    matrix:
      task: [qrecc, xsum]
      seed: ${seeds}
    cmd: exec python3 -m stages.train results/${profile}/plan/sweep_length@${key}.json
    deps:
    - results/${profile}/plan/sweep_length@${key}.json
    - results/${profile}/data/${item.task}
    - results/${profile}/searches/length-${item.task}/chosen.json
    outs:
    - results/${profile}/sweeps/length-${key}
    - results/${profile}/receipts/length/sweep_length@${key}.json

  search_position:
    matrix:
      task: [qrecc, mrpc]
    cmd: exec python3 -m stages.search results/${profile}/plan/search_position@${key}.json
    deps:
    - results/${profile}/plan/search_position@${key}.json
    - results/${profile}/data/${item.task}
    outs:
    - results/${profile}/searches/position-${key}
    - results/${profile}/receipts/position/search_position@${key}.json

  sweep_position:
    matrix:
      task: [qrecc, mrpc]
      seed: ${seeds}
    cmd: exec python3 -m stages.train results/${profile}/plan/sweep_position@${key}.json
    deps:
    - results/${profile}/plan/sweep_position@${key}.json
    - results/${profile}/data/${item.task}
    - results/${profile}/searches/position-${item.task}/chosen.json
    outs:
    - results/${profile}/sweeps/position-${key}
    - results/${profile}/receipts/position/sweep_position@${key}.json

  parse:
    cmd: exec python3 -m stages.parse results/${profile}/plan/parse.json
    deps:
    - results/${profile}/plan/parse.json
    outs:
    - results/${profile}/data/phrases

  mine:
    cmd: exec python3 -m stages.mine results/${profile}/plan/mine.json
    deps:
    - results/${profile}/plan/mine.json
    - results/${profile}/data/phrases
    outs:
    - results/${profile}/data/clusters

  split:
    cmd: exec python3 -m stages.split results/${profile}/plan/split.json
    deps:
    - results/${profile}/plan/split.json
    - results/${profile}/data/clusters
    outs:
    - results/${profile}/data/analogy

  search_analogy:
    matrix:
      method: [gpt2, term_d, any_term, any_span, any_term_none_none, any_term_all_all, 
          any_term_none_all, any_term_all_none, any_term_top_two_bottom_two, gpt2_textual, 
          any_term_textual, gpt2_bare, any_term_bare]
    cmd: exec python3 -m stages.search results/${profile}/plan/search_analogy@${key}.json
    deps:
    - results/${profile}/plan/search_analogy@${key}.json
    - results/${profile}/data/analogy
    outs:
    - results/${profile}/searches/analogy-${key}
    - results/${profile}/receipts/analogy/${item.method}/search_analogy@${key}.json

  train_analogy:
    matrix:
      method: [gpt2, term_d, any_term, any_span, any_term_none_none, any_term_all_all, 
          any_term_none_all, any_term_all_none, any_term_top_two_bottom_two, gpt2_textual, 
          any_term_textual, gpt2_bare, any_term_bare]
      seed: ${seeds}
    cmd: exec python3 -m stages.train results/${profile}/plan/train_analogy@${key}.json
    deps:
    - results/${profile}/plan/train_analogy@${key}.json
    - results/${profile}/data/analogy
    - results/${profile}/searches/analogy-${item.method}/chosen.json
    outs:
    - results/${profile}/runs/analogy-${key}
    - results/${profile}/receipts/analogy/${item.method}/train_analogy@${key}.json

  prepare_own:
    matrix:
      task: ${own_tasks}
    cmd: exec python3 -m stages.prepare results/${profile}/plan/prepare_own@${key}.json
    deps:
    - results/${profile}/plan/prepare_own@${key}.json
    outs:
    - results/${profile}/data/own/${item.task}

  untuned_own:
    matrix:
      task: ${own_tasks}
    cmd: exec python3 -m stages.train results/${profile}/plan/untuned_own@${key}.json
    deps:
    - results/${profile}/plan/untuned_own@${key}.json
    - results/${profile}/data/own/${item.task}
    outs:
    - results/${profile}/runs/${item.task}-untuned-0
    - results/${profile}/receipts/own/${item.task}/untuned_own@${key}.json

  search_own:
    matrix:
      task: ${own_tasks}
      method: ${own_methods}
    cmd: exec python3 -m stages.search results/${profile}/plan/search_own@${key}.json
    deps:
    - results/${profile}/plan/search_own@${key}.json
    - results/${profile}/data/own/${item.task}
    outs:
    - results/${profile}/searches/${key}
    - results/${profile}/receipts/own/${item.task}/search_own@${key}.json

  train_own:
    matrix:
      task: ${own_tasks}
      method: ${own_methods}
      seed: ${seeds}
    cmd: exec python3 -m stages.train results/${profile}/plan/train_own@${key}.json
    deps:
    - results/${profile}/plan/train_own@${key}.json
    - results/${profile}/data/own/${item.task}
    - results/${profile}/searches/${item.task}-${item.method}/chosen.json
    outs:
    - results/${profile}/runs/${key}
    - results/${profile}/receipts/own/${item.task}/train_own@${key}.json

  train_own_domains:
    matrix:
      task: ${own_tasks}
      method: ${own_methods}
      seed: ${seeds}
    cmd: exec python3 -m stages.train_domains results/${profile}/plan/train_own_domains@${key}.json
    deps:
    - results/${profile}/plan/train_own_domains@${key}.json
    - results/${profile}/data/own/${item.task}
    - results/${profile}/searches/${item.task}-${item.method}/chosen.json
    outs:
    - results/${profile}/runs/${key}-domains
    - results/${profile}/receipts/own/${item.task}/train_own_domains@${key}.json

  transfer_own_domains:
    matrix:
      task: ${own_tasks}
      method: ${own_methods}
      seed: ${seeds}
    cmd: exec python3 -m stages.train_domains 
      results/${profile}/plan/transfer_own_domains@${key}.json
    deps:
    - results/${profile}/plan/transfer_own_domains@${key}.json
    - results/${profile}/data/own/${item.task}
    - results/${profile}/runs/${key}-domains
    outs:
    - results/${profile}/transfers/${key}
    - results/${profile}/receipts/own/${item.task}/transfer_own_domains@${key}.json

  more_tests:
    matrix:
      task: ${own_tasks}
    cmd: exec python3 -m stages.predict results/${profile}/plan/more_tests@${key}.json
    deps:
    - results/${profile}/plan/more_tests@${key}.json
    - results/${profile}/data/own/${item.task}
    - results/${profile}/receipts/own/${item.task}
    outs:
    - results/${profile}/more_tests/${key}

  report:
    cmd: exec python3 -m stages.report results/${profile}/plan/report.json
    deps:
    - results/${profile}/plan/report.json
    - results/${profile}/pages
    outs:
    - results/${profile}/report.html
    - results/${profile}/tables/claims.csv
    - results/${profile}/tables/claims.md
    - results/${profile}/tables/recommendations.csv
    - results/${profile}/tables/report.json

plots:
- QReCC:
    x: step
    y:
      results/${profile}/plots/spc_table2.csv:
      - prompt_vocab
      - spc_prompt_vocab
    y_label: validation cross-entropy
- XSum:
    x: step
    y:
      results/${profile}/plots/spc_table3.csv:
      - prompt_vocab
      - spc_prompt_vocab
    y_label: validation cross-entropy
- Figure 2:
    x: rougeL
    y:
      results/${profile}/plots/spc_figure2.csv: method
    template: bar_horizontal
- Figure 3:
    x: prompt_length
    y:
      results/${profile}/plots/spc_figure3.csv:
      - qrecc
      - xsum
    y_label: ROUGE-L
