# 30,000 Taiwanese credit cards: "Default of Credit Card Clients", UCI Machine Learning Repository
# (Yeh and Lien, 2009), split 70/30 into history and portfolio. The series is the US unemployment
# rate, from the Bureau of Labor Statistics.
#
#   lossflow run examples/cards.yaml --as-of 2005-09-30
store: stores/cards
portfolio: ../../shared/data/cards/portfolio.csv
history: ../../shared/data/cards/history.csv
columns:
  id: ID
  exposure: BILL_AMT1
  protected: [SEX, AGE, MARRIAGE]
validation:
  rules:
    LIMIT_BAL: {min: 0}
pd:
  target: default.payment.next.month
  horizon_months: 1
  features: [LIMIT_BAL, EDUCATION, PAY_0, PAY_2, PAY_3, PAY_4, PAY_5, PAY_6,
             BILL_AMT1, BILL_AMT2, BILL_AMT3, BILL_AMT4, BILL_AMT5, BILL_AMT6,
             PAY_AMT1, PAY_AMT2, PAY_AMT3, PAY_AMT4, PAY_AMT5, PAY_AMT6]
  categorical: [EDUCATION]
lgd:
  constant: 0.75  # an assumption: the data has no losses
fairness:
  reference: {SEX: 1}  # men
  bands: {AGE: [25, 35, 45, 55]}
forecast:
  file: ../../shared/data/series/us-unemployment.csv
  date: DATE
  horizon: 12
