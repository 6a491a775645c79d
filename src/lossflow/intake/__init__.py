"""Reading the lender's files into typed columns."""
