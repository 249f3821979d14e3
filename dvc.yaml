# The stages depend on .rarefold/versions.json, so that they rerun when a library changes, and on
# .rarefold/methods/, which links to your own classes and to the data.test file.
stages:
  validate:
    cmd: rarefold stage validate
    deps:
      - ${data.path}
      - data/batches/learned.json
      - expectations/raw.json
      - .rarefold/methods/test
      - .rarefold/versions.json
    params: [seed, data, validate]
    outs:
      - data/interim/validate
      - reports/profile.json
      - reports/checks/raw.json

  split:
    cmd: rarefold stage split
    deps:
      - data/interim/validate
      - data/batches/learned.json
      - .rarefold/versions.json
    params: [seed, data, split]
    outs:
      - data/interim/split

  impute:
    cmd: rarefold stage impute
    deps:
      - data/interim/split
      - expectations/imputed.json
      - .rarefold/versions.json
      - .rarefold/methods/impute
    # The default imputer suits the classifier.
    params: [seed, data, validate, impute, train.classifier]
    outs:
      - data/interim/impute
      - reports/imputation.json
      - reports/checks/imputed.json

  manifold-augment:
    cmd: rarefold stage manifold-augment
    deps:
      - data/interim/split
      - data/interim/impute
      - .rarefold/versions.json
    params: [seed, manifold-augment]
    outs:
      - data/interim/manifold-augment

  oversample:
    cmd: rarefold stage oversample
    deps:
      - data/interim/split
      - data/interim/impute
      - data/interim/manifold-augment
      - expectations/resampled.json
      - .rarefold/versions.json
      - .rarefold/methods/oversample
    params: [seed, validate, oversample]
    outs:
      - data/interim/oversample
      - reports/checks/resampled.json

  train:
    cmd: rarefold stage train
    deps:
      - data/interim/split
      - data/interim/impute
      - data/interim/manifold-augment
      - data/interim/oversample
      - .rarefold/versions.json
      - .rarefold/methods/impute
      - .rarefold/methods/oversample
      - .rarefold/methods/train
    # Cross-validation refits the earlier steps in every fold.
    params: [seed, data, split, impute, manifold-augment, oversample, train]
    outs:
      - data/interim/train

  evaluate:
    cmd: rarefold stage evaluate
    deps:
      # The ids, and the columns of evaluate.by, are read from the files themselves.
      - ${data.path}
      - data/batches/learned.json
      - .rarefold/methods/test
      - data/interim/split
      - data/interim/oversample
      - data/interim/train
      - reports/profile.json
      - reports/imputation.json
      - reports/checks/raw.json
      - reports/checks/imputed.json
      - reports/checks/resampled.json
      - .rarefold/versions.json
      - .rarefold/methods/impute
      - .rarefold/methods/oversample
      - .rarefold/methods/train
    # The baselines and any outer folds fit every step.
    params: [seed, data, split, impute, manifold-augment, oversample, train, evaluate]
    outs:
      - reports/plots
      - reports/paper
      - reports/equation.csv
      - reports/out_of_fold.csv
      - data/interim/evaluate
      - reports/report.html
      # Not cached, so that DVC never restores this stage from an old run. It must run to publish.
      - reports/metrics.json:
          cache: false
      - reports/summary.json:
          cache: false

metrics:
  - reports/summary.json

plots:
  - ROC:
      x: false_alarm_rate
      y:
        reports/plots/thresholds.csv: recall
  - Precision and recall:
      x: recall
      y:
        reports/plots/thresholds.csv: precision
  - Calibration:
      template: scatter
      x: predicted
      y:
        reports/plots/calibration.csv: observed
