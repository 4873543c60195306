# `plan` turns params.yaml, the data files and the code into one file for each stage, and a stage
# runs again only when its file or its inputs change. A training stage leaves a receipt, so that a
# table can depend on a folder of them, whatever the lists of methods and seeds.
# `promptrig upgrade` adds the stages for domains, once params.yaml needs them.
# Without `exec`, a shell such as dash stays between DVC and the stage, which then misses signals.
stages:
  plan:
    cmd: exec promptrig stage plan_own
    always_changed: true
    params:
    - params.yaml:
    outs:
    - results/${profile}/plan

  own_table:
    matrix:
      task: ${own_tasks}
    cmd: exec promptrig stage table results/${profile}/plan/own_table@${key}.json
    deps:
    - results/${profile}/plan/own_table@${key}.json
    - results/${profile}/data/own/${item.task}
    - results/${profile}/receipts/own/${item.task}
    outs:
    - results/${profile}/tables/${item.task}.csv
    - results/${profile}/tables/${item.task}.md
    - results/${profile}/tables/${item.task}.tex
    - results/${profile}/tables/${item.task}.json
    - results/${profile}/tables/${item.task}_search.csv
    - results/${profile}/pages/${item.task}.json
    - results/${profile}/plots/scores/${item.task}.csv
    - results/${profile}/plots/curves/${item.task}.csv
    metrics:
    - results/${profile}/metrics/${item.task}.json

  prepare_own:
    matrix:
      task: ${own_tasks}
    cmd: exec promptrig stage prepare results/${profile}/plan/prepare_own@${key}.json
    deps:
    - results/${profile}/plan/prepare_own@${key}.json
    outs:
    - results/${profile}/data/own/${item.task}

  untuned_own:
    matrix:
      task: ${own_tasks}
    cmd: exec promptrig stage train results/${profile}/plan/untuned_own@${key}.json
    deps:
    - results/${profile}/plan/untuned_own@${key}.json
    - results/${profile}/data/own/${item.task}
    outs:
    - results/${profile}/runs/${item.task}-untuned-0
    - results/${profile}/receipts/own/${item.task}/untuned_own@${key}.json

  # Without `search.trials`, this does nothing.
  search_own:
    matrix:
      task: ${own_tasks}
      method: ${own_methods}
    cmd: exec promptrig stage search results/${profile}/plan/search_own@${key}.json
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
    cmd: exec promptrig stage train results/${profile}/plan/train_own@${key}.json
    deps:
    - results/${profile}/plan/train_own@${key}.json
    - results/${profile}/data/own/${item.task}
    - results/${profile}/searches/${item.task}-${item.method}/chosen.json
    outs:
    - results/${profile}/runs/${key}
    - results/${profile}/receipts/own/${item.task}/train_own@${key}.json

  # These two do nothing for a task without a `domain` column.
  train_own_domains:
    matrix:
      task: ${own_tasks}
      method: ${own_methods}
      seed: ${seeds}
    cmd: exec promptrig stage train_domains results/${profile}/plan/train_own_domains@${key}.json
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
    cmd: exec promptrig stage train_domains results/${profile}/plan/transfer_own_domains@${key}.json
    deps:
    - results/${profile}/plan/transfer_own_domains@${key}.json
    - results/${profile}/data/own/${item.task}
    - results/${profile}/runs/${key}-domains
    outs:
    - results/${profile}/transfers/${key}
    - results/${profile}/receipts/own/${item.task}/transfer_own_domains@${key}.json

  # Each table leaves a page, and the report depends on the folder of them. So it comes last.
  report:
    cmd: exec promptrig stage report results/${profile}/plan/report.json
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
# Each file in these folders is one task's plot.
- results/${profile}/plots/scores:
    title: Test score
    template: bar_horizontal
    x: score
    y: method
- results/${profile}/plots/curves:
    title: Mean over the seeds
    x: step
    y: ${own_methods}
    y_label: validation cross-entropy
