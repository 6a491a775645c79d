# A made-up book of personal loans, written by `lossflow demo`.
store: store
portfolio: tapes/{{as_of}}.{format}
history: history.{format}
columns:
  id: loan_id
  exposure: balance
  date: date
  protected: [sex, age]
  rate: rate
  remaining_months: remaining_months
  age_months: age_months
  days_past_due: days_past_due
  is_forborne: is_forborne
validation:
  rules:
    credit_score: {{min: 300, max: 850}}
pd:
  target: default_12m
  horizon_months: 12
  features: [{pd_features}]
lgd:
  target: lgd
  resolved: resolved
  exposure_at_default: ead
  features: [{lgd_features}]
fairness:
  cutoff: 0.05
forecast:
  file: series.csv
  horizon: 12
allowance:
  standard: ifrs9
  next_state: next_state
  period_months: 1
  macro: series.csv
  drivers: [unemployment]
  # Not arrears or utilisation: a projection holds features still, and those follow the economy.
  features: [credit_score, income, debt_to_income, inquiries, purpose, housing, channel]
