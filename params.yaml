# Edit a value, then `rarefold run`: only the stages that follow from it run again.
format: 1  # the version of this file's layout
seed: 0  # every step's random numbers follow from it
trusted: []  # further types that your own methods store in a model: [my_module.MyTree]

data:
  path: data/raw/simulated_spectra.csv.gz # CSV or TSV (also compressed), Excel, Parquet, ARFF, SPSS, Stata, SAS, or spectra
  test: null  # a file of rows to test on, in place of a share of the table
  target: class  # the column that holds the label
  positive: [isotope] # the labels that make the rare class; empty: the rarer of two, or every class
  cut: null  # for a target of numbers, the rare ones, in quotes: ">150000", "<3" or "top 5%"
  id: null  # a column that names each row; it is copied into the predictions, and never used
  drop: []  # columns not to use
  keep: []  # columns to use although they look like identifiers
  group: null  # a column, such as a patient, whose rows stay on one side of every split
  time: null  # a column of dates or numbers; later rows then test what earlier ones taught
  spectrum: null  # what the columns are: counts, continuous, true for either, false, or null to decide
  live_time: null  # a column of the seconds that each spectrum was counted for; null: live_time
  background: false  # true: every spectrum is background, and anything unlike it raises an alarm
  spectra_in_columns: false  # true: the table's first column is an axis, and the others are spectra
  sentinels: {}  # values that mean "no signal", by column: {CO: [-200], "*": [-999]}
  missing: []  # more words that mean a gap, besides ?, NaN, NA, N/A, #N/A and null
  not_missing: []  # those of these words that are values, as NA is for North America
  categorical: []  # columns of codes that look like numbers
  text: []  # columns to read as language, although their values are short or repeat
  decimal: null  # "." or ",", for a file in which 1,234 could be either
  dayfirst: null  # true or false, for a file in which 03/04/2024 could be either
  sheet: null  # the sheet, for a workbook with several
  header: null  # the number of the row that names the columns; none: no row does; null: find it
  skip: []  # rows that are no data, by number (-1 is the last) or first cell: [2, Total, "Note*"]
  separator: null  # " " is any run of spaces; null: find it
  quotes: null  # false: a " is plain text; true: it may join lines into one cell
  encoding: null  # null: UTF-8, UTF-16 or Windows-1252, as the file shows
  keep_case: false  # true: names and labels that differ only in letter case are different

validate:  # thresholds of the suites under expectations/
  max_missing_per_column: 0.95  # the greatest share of gaps in a column
  max_missing_per_row: 0.8  # a row with a greater share of gaps is sparse
  max_sparse_rows: 0.1  # the greatest share of sparse rows
  min_rare_rows: 5  # the fewest rows in any class

split:
  method: auto  # stratified, grouped, time, or auto: by data.time, else by data.group, else stratified
  repeats: auto  # equal rows: together on one side, independent, or auto: unless chance explains them
  test_size: 0.25  # the share of rows kept for the final test
  evaluation: cross_validation # holdout, or for few rare rows cross_validation: every row trains and tests
  folds: 4  # cross_validation: the whole procedure is fitted without each of these
  rounds: 1  # cross_validation: with other folds each time

# A method or classifier is a name listed here, or a class: sklearn.impute.KNNImputer, my_module.MyClass
impute:
  method: median  # mean, median, most_frequent, regression, em, time_series, channels, or auto to try them
  indicators: false # add a was-missing column for each column with gaps
  options:  # the arguments of each method's class
    em:
      fill: mean  # mean, or draw to keep the columns' variance
    time_series:
      max_gap: null  # the longest stretch that is bridged, such as 6h; null: any
      past_only: false  # never read a later row

manifold-augment:
  p: 0  # the paper's experiment: add p × d columns of noise; such a model does not predict

oversample:
  # none, tangent, autoencoder, pca, gmm, kernel_pca, lle, isomap, random, smote, smote_tomek,
  # smote_enn, smote_nc, borderline_smote or adasyn
  method: autoencoder # one of those above
  ratio: 0.1  # the size that a rare class grows to, as a share of the largest class
  skip_noise: false  # make no rows from a rare row whose neighbours are all of other classes
  downsample: none  # none, random or gmm; it comes before oversampling
  downsample_ratio: 0.1  # the rarest class's size afterwards, as a share of each other's
  options:  # the arguments of each method's class
    pca:
      n_components: 0.95  # how many, or the share of variance that they hold
      beta: 0.1  # the noise's variance, as a share of each component's
    autoencoder:
      sigma: 0.6  # the standard deviation of the noise that starts a new row
      n_candidates: 8  # the networks in the random search
      counts: auto  # on spectra of counts, learn the sources without their noise; ignore: do not
      accelerator: auto  # cpu, gpu, or auto: a GPU where there is one

train:
  # blend, svm, mlp, knn, naive_bayes, decision_tree, logistic_regression, random_forest,
  # extra_trees, gradient_boosting, balanced_forest, incremental_gmm or incremental_svc
  classifier: blend  # one of those above
  class_weight: balanced  # none, balanced, a rare row's weight, or a weight by class: {sick: 20}
  scaling: standard  # standard, minmax, robust or none
  calibration: sigmoid  # sigmoid, or isotonic with hundreds of rare rows
  folds: 3  # calibration and the threshold come from the held-out rows of these folds
  spectra:  # auto: chosen from the training rows
    baseline: auto  # continuous spectra: none, polynomial, asls, rubberband or auto
    scatter: auto  # continuous spectra: none, snv, msc or auto
    derivative: auto  # continuous spectra: 0, 1, 2 or auto
    resolution: null  # counts: a peak's width at half height in mid-axis, as a share of the axis
  threshold:
    # balanced_accuracy, fbeta, cost, recall, false_alarm_rate, false_alarms_per, share, alarms_per
    # or fixed. Changing the rule refits nothing.
    rule: false_alarm_rate   # one of those above
    beta: 1.0  # fbeta: how many times more recall matters than precision
    miss_cost: 10.0  # cost: of a rare case missed
    false_alarm_cost: 1.0  # cost: of a false alarm
    min_recall: 0.9  # recall: the least share of rare cases to catch
    max_false_alarm_rate: 0.001 # false_alarm_rate: the greatest share of other cases to flag
    max_false_alarms: 1.0  # false_alarms_per: how many in each period; it needs data.time
    max_share: 0.05  # share: the share of all rows that can be reviewed
    max_alarms: 50.0  # alarms_per: how many rows can be reviewed in each period; it needs data.time
    period: day  # false_alarms_per and alarms_per: hour, day, week or month
    value: 0.5  # fixed: the probability from which a row is flagged
  options:  # the arguments of each method's class
    svm:
      C: 1.0  # the price of a row inside the margin
      gamma: scale  # the kernel's narrowness

evaluate:
  beta: 1.0  # for the f_beta metric
  baselines: true  # also fit other kinds of rebalancing and a logistic regression, to show what helped
  by: []  # columns, such as age or sex, for whose subgroups the figures are also given

compare:  # `rarefold compare` tries every combination
  imputers: []  # empty: the project's
  samplers: [smote, pca, tangent]  # the project's, none and class_weights are always added
  classifiers: []  # empty: the project's
  metric: average_precision  # or roc_auc
  folds: 5  # of the training rows
  repeats: 2  # with other folds each time
  budget_seconds: 300.0  # for `compare --tune`, which searches the options of the chosen methods

update:  # `rarefold update FILE`
  when: needed  # always, or needed: when max_drop, max_drift or max_growth is passed
  mode: retrain  # retrain on old and new rows, or incremental: from the new rows alone
  new_weight: 1.0  # what a new row weighs against an old one
  metric: roc_auc  # or average_precision
  max_drop: 0.02  # of the metric on the batch, from its cross-validated value
  max_drift: 0.2  # of any column's distribution, beyond chance
  max_growth: 0.1  # of any class, by the rows not yet learned
  max_jump: 0.3  # reject a batch if a column's share of gaps, or of one value, rises by more
  tolerance: 0.01  # how much worse the new model may be on the new rows, if chance does not explain it
  max_forgetting: 0.02  # and on earlier ones

schedule:  # `rarefold schedule`; each of the three takes a cron line, seconds, or null for never
  pipeline: "0 2 * * *"  # run the stages
  update: "0 * * * *"  # learn from the labelled files in update_inbox
  score: "*/10 * * * *"  # predict for the files in score_inbox
  timezone: UTC  # of the cron lines
  update_inbox: inbox/update  # a folder
  score_inbox: inbox/score  # a folder
  outbox: outbox  # where predictions go
  settle_seconds: 5  # a file that changes within this time is left for the next run
  strict: true  # reject a file to be scored if its rows are unlike the training rows
  retries: 2  # of a passing fault; a failed data check is never retried
  retry_seconds: 30  # between tries
