# Edit a value, then `rarefold run`: only the stages that depend on it run again.
format: 1  # the version of this file's layout
seed: 0  # the seed of every step's random numbers
trusted: []  # more types that may be loaded from a model file, for your own methods: [my_module.MyTree]

data:
  path: data/raw/table.csv  # CSV or TSV (also compressed), Excel, Parquet, ARFF, SPSS, Stata, SAS, or spectra
  test: null  # a separate test file, in place of holding out part of the table
  target: class  # the column that holds the label
  positive: []  # the labels that make the rare class; empty: the rarer of two, or keep every class
  cut: null  # for a numeric target, which values are the rare class, in quotes: ">150000", "<3" or "top 5%"
  value: false  # true: predict the numeric target's value and its range; an alarm is a chance of passing cut
  exposure: null  # with value: a column of time or size, such as years insured, to which the expected value is proportional
  id: null  # a column that identifies each row; it is copied into the predictions, and is no feature
  drop: []  # columns not to use
  keep: []  # columns to use although they look like identifiers or leaks
  group: null  # a column, such as a patient, whose rows stay on one side of every split
  site: null  # a column, such as the hospital, whose values are each left out in turn; it is no feature
  time: null  # a column of dates or numbers; the model then trains on earlier rows and is tested on later ones
  entity: null  # with time: the card, machine or patient whose rows form a series; each row gets features from the past
  follow_up: null  # with horizon: a column of the time to the event or to censoring
  horizon: null  # with entity: warn this long before an event; with follow_up: the risk by then. 7D, or a number in the column's unit
  events: null  # with horizon: a file of entity and time, in place of the target column
  every: null  # with entity and events: the table is a register, which gets a row for each period of this length, such as 1Y or 1M
  since: null  # with every: the column of the date on which each entity starts
  complete_log: false  # true: the log misses no event, although it has a long silence or unknown entities
  label_delay: null  # how long a label takes to be known, such as 30D; with time, younger rows wait
  amount: null  # a column of what each row is worth, for its expected loss and the cost rule
  max_rows: 200000  # a larger table is streamed: every rare row is kept, with a weighted sample of the others
  spectrum: null  # what the columns are: counts, continuous, true for either, false, or null to detect it
  live_time: null  # a column of the seconds that each spectrum was counted for; null: live_time
  background: false  # true: every spectrum is background, and anything unlike it raises an alarm
  spectra_in_columns: false  # true: the table's first column is an axis, and the others are spectra
  trace: []  # which of each file's spectra to read, such as Absorbance, or "*" for all; empty: the sample's own
  sentinels: {}  # values that mean "no signal", by column: {CO: [-200], "*": [-999]}
  missing: []  # more words that mean a missing value, besides ?, NaN, NA, N/A, #N/A and null
  not_missing: []  # real values that look like missing ones: [NA], or by column: [country=NA, dose=999]
  blank_means_no: []  # columns, such as a label of Y or nothing, in which a blank cell is the value "no"
  categorical: []  # categorical columns whose codes look like numbers
  text: []  # columns to read as free text, although their values are short or repeat
  decimal: null  # "." or ",", for a file in which 1,234 could be either
  dayfirst: null  # true or false, for a file in which 03/04/2024 could be either
  sheet: null  # the sheet, for a workbook with several
  header: null  # the number of the row that names the columns; none: no row does; null: find it
  skip: []  # rows to skip, by number (-1 is the last) or first cell: [2, Total, "Note*"]
  separator: null  # " " is any run of spaces; null: find it
  quotes: null  # false: a " is plain text; true: it may join lines into one cell
  encoding: null  # null: UTF-8, UTF-16 or Windows-1252, as the file shows
  keep_case: false  # true: names and labels that differ only in letter case are different
  merge_case: []  # columns in which letter case means nothing, although two spellings are common
  timezone: null  # the zone of times that have none, such as Europe/Berlin
  latest_year: []  # the last year that two digits can mean: [2030], or by column: [born=2026]
  exact_entities: true  # entities are told apart by letter case, and 007 is 7

validate:  # thresholds of the suites under expectations/
  max_missing_per_column: 0.95  # the greatest fraction of missing values in a column
  max_missing_per_row: 0.8  # a row with a greater fraction of missing values is sparse
  max_sparse_rows: 0.1  # the greatest fraction of sparse rows
  min_rare_rows: 5  # the fewest rows in any class

split:
  method: auto  # stratified, grouped, time, or auto: by data.time, else by data.group, else stratified
  repeats: auto  # copies and near-copies of a row: together (on one side), independent, or auto: together unless due to chance
  evaluation: folds  # folds: the model's own judge every row; holdout; or cross_validation (nested)
  test_size: 0.25  # holdout: the fraction of rows that are tested on
  folds: 5  # cross_validation: the outer folds; the whole procedure is refitted for each
  rounds: 2  # cross_validation: how often it is repeated, with different folds
  refit: true  # holdout: after the test, fit the published model on every row; null: only after an update in a split by time

# A method or classifier is a name listed here, or a class: sklearn.impute.KNNImputer, my_module.MyClass
impute:
  # mean, median, most_frequent, linear, regression, em, time_series, channels, or auto to try them
  method: default  # linear for logistic_regression and additive, and otherwise median
  indicators: true  # add a missing indicator for each column with missing values
  draws: 20  # logistic_regression: the imputations behind the odds ratios and their intervals; 0: no intervals
  options:  # the arguments of each method's class
    em:
      fill: mean  # mean (conditional), or draw: a random draw, which keeps the columns' variance
    time_series:
      max_gap: null  # the longest period that is interpolated across, such as 6h; null: any
      past_only: false  # never read a later row

manifold-augment:
  p: 0  # the paper's experiment: add p × d columns of noise; such a model does not predict

oversample:
  # none, tangent, autoencoder, pca, gmm, kernel_pca, lle, isomap, random, smote, smote_tomek,
  # smote_enn, smote_nc, borderline_smote or adasyn
  method: none  # one of those above
  ratio: 1.0  # a rare class's size after oversampling, as a fraction of the largest class's
  skip_noise: false  # make no synthetic rows from a rare row whose neighbours are all of other classes
  downsample: none  # none, random or gmm; it comes before oversampling
  downsample_ratio: 0.1  # the rarest class's size after downsampling, as a fraction of each other class's
  options:  # the arguments of each method's class
    pca:
      n_components: 0.95  # their number, or the fraction of variance that they explain
      beta: 0.1  # the noise's variance, as a fraction of each component's
    autoencoder:
      sigma: 0.6  # the standard deviation of the noise that starts a new row
      n_candidates: 8  # the number of networks in the random search
      counts: auto  # auto: on spectra of counts, model the signal apart from its counting noise; ignore: do not
      accelerator: auto  # cpu, gpu, or auto: a GPU where there is one

train:
  # blend, svm, mlp, knn, naive_bayes, decision_tree, logistic_regression, additive, random_forest,
  # extra_trees, gradient_boosting, balanced_forest, incremental_gmm or incremental_svc
  classifier: blend  # one of those above
  class_weight: balanced  # none, balanced, a rare row's weight, or a weight by class: {sick: 20}
  scaling: standard  # standard, minmax, robust or none
  text_encoder: null  # reads free text: a sentence encoder's folder, or its name on Hugging Face (owner/model or owner/model@revision)
  calibration: sigmoid  # sigmoid, or isotonic with hundreds of rare rows
  folds: 5  # the folds whose out-of-fold scores set the calibration and the threshold
  spectra:  # auto: chosen from the training rows
    baseline: auto  # continuous spectra: none, polynomial, asls, rubberband or auto
    scatter: auto  # continuous spectra: none, snv, msc or auto
    derivative: auto  # continuous spectra: 0, 1, 2 or auto
    resolution: null  # counts: a mid-axis peak's full width at half maximum, as a fraction of the axis
  threshold:
    # balanced_accuracy, fbeta, cost, recall, false_alarm_rate, false_alarms_per, share, alarms_per,
    # top_per, fixed, or with data.entity events_caught or false_alarms_per_entity. Changing the rule refits nothing.
    rule: balanced_accuracy  # one of those above
    beta: 1.0  # fbeta: how many times more recall matters than precision
    miss_cost: 10.0  # cost: the cost of missing a rare case; with data.amount, the row's amount takes its place
    false_alarm_cost: 1.0  # cost: the cost of a false alarm
    min_recall: 0.9  # recall and events_caught: the smallest fraction of rare rows, or of events, to catch
    max_false_alarm_rate: 0.05  # false_alarm_rate: the greatest fraction of majority-class rows to flag
    max_false_alarms: 1.0  # false_alarms_per: false alarms in each period, with data.time; false_alarms_per_entity: runs of them
    max_share: 0.05  # share: the fraction of all rows that can be reviewed
    max_alarms: 50.0  # alarms_per and top_per: how many rows can be reviewed in each period; it needs data.time
    period: day  # hour, day, week, month or year; for false_alarms_per_entity with a time column of numbers, a number
    value: 0.5  # fixed: a row with this probability or more is flagged
  options:  # the arguments of each method's class
    svm:
      C: 1.0  # the penalty for a row inside the margin
      gamma: scale  # the kernel coefficient; a larger one gives a narrower kernel

evaluate:
  beta: 1.0  # for the f_beta metric
  baselines: true  # also fit the settings that you might switch to, to show what helped; all: every kind of rebalancing too
  by: []  # columns, such as age or sex, for whose subgroups the metrics are also reported
  bands: {}  # your own subgroups of a number, by where each begins: {age: [40, 65]}

compare:  # `rarefold compare` tries every combination
  imputers: []  # empty: the project's imputer
  samplers: [smote, pca, tangent]  # the project's sampler, none and class_weights are always added
  classifiers: []  # empty: the project's classifier
  metric: average_precision  # or roc_auc
  folds: 5  # the cross-validation folds, of the training rows only
  repeats: 2  # how often it is repeated, with different folds
  budget_seconds: 300.0  # the time limit of `compare --tune`, which searches the options of the chosen methods

update:  # `rarefold update FILE`
  when: needed  # always, or needed: when max_drop, max_drift or max_growth is exceeded
  mode: retrain  # retrain on old and new rows, or incremental: from the new rows alone
  new_weight: 1.0  # the weight of a new row, against 1 for an old one
  metric: roc_auc  # or average_precision
  max_drop: 0.02  # update if the metric on the batch is this far below its cross-validated value
  max_drift: 0.2  # update if any column's distribution has drifted this far, beyond chance
  max_growth: 0.1  # update if the rows not yet learned would grow any class by this fraction
  max_jump: 0.3  # reject a batch if a column's fraction of missing values, or of one value, rises by more
  max_rate_change: 2.0  # hold a batch whose rate of rare rows is this many times the usual one, or as far below; null: never
  tolerance: 0.01  # how much worse the new model may be on the new rows, if chance does not explain it
  max_forgetting: 0.02  # the same limit for the earlier rows

journal:  # the scored rows that have an id or an entity
  url: null  # null: SQLite in the project; or a PostgreSQL URL. One with a password goes in RAREFOLD_JOURNAL
  keep_days: 400  # how long after its scoring a row is deleted; null: never

monitor:  # `rarefold monitor`
  period: null  # hour, day, week, month, a number for a time column of numbers, or null to choose by the span

schedule:  # `rarefold schedule`; each of the four takes a cron line, seconds, or null for never
  pipeline: "0 2 * * *"  # run the stages
  update: "0 * * * *"  # learn from the labelled files in update_inbox
  score: "*/10 * * * *"  # predict for the files in score_inbox
  monitor: "0 6 * * *"  # write reports/live.html, and fail if a promise is broken
  timezone: UTC  # the timezone of the cron lines
  update_inbox: inbox/update  # the folder of labelled files to learn from
  score_inbox: inbox/score  # the folder of files to score
  outbox: outbox  # where predictions go
  settle_seconds: 5  # a file that changes within this time is left for the next run
  strict: true  # a file with doubtful rows goes to NAME.doubtful.csv, and fails the run
  retries: 2  # how often a transient fault is retried; a failed data check is never retried
  retry_seconds: 30  # the wait between tries
