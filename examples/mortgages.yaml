# 5,000 US mortgages followed by quarter from 2000 to 2015, from Rösch and Scheule's
# "Deep Credit Risk". There are tapes for five quarters, from 2010-12-31 to 2011-12-31.
#
#   lossflow run examples/mortgages.yaml --as-of 2010-12-31
store: stores/mortgages
portfolio: ../../shared/data/mortgages/tapes/{as_of}.csv
history: ../../shared/data/mortgages/history.csv
columns:
  id: loan_id
  exposure: balance
  date: date
  rate: rate
  remaining_months: remaining_months
  age_months: age_months
validation:
  rules:
    fico: {min: 300, max: 850}
pd:
  target: default_12m
  horizon_months: 12
  features: [balance, rate, age_months, remaining_months, ltv, fico, original_ltv,
             original_balance, investor, property, state]
lgd:
  target: lgd
  resolved: resolved
  features: [balance, rate, age_months, ltv, fico, original_ltv, investor, property, state]
forecast:
  file: ../../shared/data/mortgages/macro.csv
  horizon: 8
allowance:
  standard: ifrs9
  next_state: next_state
  macro: ../../shared/data/mortgages/macro.csv
  drivers: [unemployment, gdp_growth]
