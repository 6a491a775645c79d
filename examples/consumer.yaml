# 39,717 personal loans issued from 2007 to 2011, as LendingClub published them; the portfolio is
# the second half of 2011. The series is the US unemployment rate, from the Bureau of Labor
# Statistics.
#
#   lossflow run examples/consumer.yaml --as-of 2016-12-31
store: stores/consumer
portfolio: ../../shared/data/consumer/portfolio.csv
history: ../../shared/data/consumer/history.csv
columns:
  id: id
  exposure: funded_amnt
  date: issue_d
  protected: [addr_state]  # the data has no protected attribute, so geography stands in
pd:
  target: loan_status
  bad: [Charged Off]
  good: [Fully Paid]  # "Current" is not known yet
  horizon_months: 60
  features: [funded_amnt, term, int_rate, grade, sub_grade, home_ownership, verification_status,
             emp_length, annual_inc, dti, delinq_2yrs, inq_last_6mths, mths_since_last_delinq,
             mths_since_last_record, open_acc, pub_rec, revol_bal, revol_util, total_acc]
lgd:
  target: lgd
  exposure_at_default: ead  # a loan has repaid part of `funded_amnt` by the time it defaults
  features: [funded_amnt, term, int_rate, grade, home_ownership, annual_inc, dti, revol_util]
forecast:
  file: ../../shared/data/series/us-unemployment.csv
  date: DATE
  horizon: 12
