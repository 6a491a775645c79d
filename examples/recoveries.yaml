# 2,545 defaulted mortgages from Baesens, Rösch and Scheule's "Credit Risk Analytics", split 67/33.
# It has losses and nothing else, so the run scores LGD alone.
#
#   lossflow run examples/recoveries.yaml
store: stores/recoveries
portfolio: ../../shared/data/recoveries/portfolio.csv
history: ../../shared/data/recoveries/history.csv
columns:
  id: id
lgd:
  target: lgd_time
  features: [LTV, purpose1]
